// A backup is a gzipped tar file, encrypted with age, so that standard tools can open it too.
import { cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Readable } from 'node:stream';
import { Encrypter } from 'age-encryption';
import { create as createTar } from 'tar';
import { audit } from '../audit/audit.ts';
import { pathsFor } from '../config/paths.ts';
import { KeywardError } from '../errors.ts';
import { createSynced } from '../files.ts';
import type { Session } from '../operations/session.ts';
import { snapshot } from '../store/snapshot.ts';
import { CONFIG, MANIFEST, type Manifest } from './manifest.ts';

const MIN_PASSPHRASE = 12;

export async function backUp({ config, store, clock, actor }: Session, file: string, passphrase: string) {
  const { paths } = config;
  if (passphrase.length < MIN_PASSPHRASE) {
    throw new KeywardError(
      'option_invalid',
      `the backup holds the CA's keys, so its passphrase needs at least ${MIN_PASSPHRASE} characters`,
    );
  }
  if (!existsSync(paths.caKeys))
    throw new KeywardError('ca_missing', `${paths.caKeys} is not here; take the backup where the worker runs`);
  const encrypter = new Encrypter();
  encrypter.setPassphrase(passphrase);
  const holdsRootKey = existsSync(paths.rootKey);

  await createSynced(file, async (write) => {
    await store.write((tx) =>
      audit(tx, clock(), { event: 'backup_created', actor, profile: null, detail: { root_key: holdsRootKey } }),
    );
    // Beside the CA keys, since it holds them too for a moment, and is readable by their owner alone.
    const stage = mkdtempSync(join(paths.caKeys, '.backup-'));
    try {
      const staged = pathsFor(join(stage, CONFIG));
      mkdirSync(dirname(staged.database), { recursive: true });
      await snapshot(store, paths.database, staged.database);
      // After the database, so that every CA which it names is in the files.
      stageFiles(paths.ca, staged.ca);
      stageFiles(dirname(paths.caKeys), dirname(staged.caKeys));
      cpSync(paths.file, staged.file, { dereference: true });
      writeFileSync(join(stage, MANIFEST), JSON.stringify({ format: 1, created: clock() } satisfies Manifest));
      const archive = Readable.from(
        createTar({ cwd: stage, gzip: { level: 1 }, strict: true }, [MANIFEST, CONFIG, 'data']),
      );
      for await (const chunk of await encrypter.encrypt(ReadableStream.from<Uint8Array>(archive))) await write(chunk);
    } finally {
      rmSync(stage, { recursive: true, force: true });
    }
  });
  return { file, holds_root_key: holdsRootKey };
}

/** A link is followed, since a key that is mounted from elsewhere is often one. */
function stageFiles(from: string, to: string): void {
  mkdirSync(to, { recursive: true, mode: statSync(from).mode });
  for (const name of readdirSync(from).filter((each) => !each.startsWith('.'))) {
    if (statSync(join(from, name)).isDirectory()) stageFiles(join(from, name), join(to, name));
    else cpSync(join(from, name), join(to, name), { dereference: true });
  }
}
