import { restore } from '../../backup/restore.ts';
import { configFile } from '../../config/paths.ts';
import { printable } from '../../formats/text.ts';
import { localOperator } from '../local-operator.ts';
import type { GlobalOptions } from '../options.ts';
import { print, printJson } from '../output.ts';
import { backupPassphrase } from '../passphrase.ts';

export async function run(options: GlobalOptions & { passphraseFile?: string }, backup: string): Promise<void> {
  const passphrase = backupPassphrase(options.passphraseFile);
  const file = configFile(options.config, process.env);
  const restored = await restore({
    file,
    environment: process.env,
    backup,
    passphrase,
    actor: localOperator(),
    now: Date.now(),
  });
  if (options.json) return printJson(restored);
  for (const missing of restored.not_included) await print(`Not in the backup: ${printable(missing)}\n`);
  await print(
    `Restored the CA as it was on ${restored.backup_time}. Revoke again whatever was revoked since, and run \`keyward doctor\`.\n`,
  );
}
