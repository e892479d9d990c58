import { randomBytes } from 'node:crypto';
import {
  createReadStream,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmdirSync,
  rmSync,
  statSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { Decrypter } from 'age-encryption';
import { extract } from 'tar';
import { audit } from '../audit/audit.ts';
import type { Environment } from '../config/environment.ts';
import { parseConfig } from '../config/load.ts';
import { type Paths, pathsFor } from '../config/paths.ts';
import { KeywardError, messageOf } from '../errors.ts';
import { createOnce, fileError, PUBLIC, readSecret } from '../files.ts';
import { MINUTE } from '../formats/duration.ts';
import { parseJson } from '../formats/json.ts';
import { timestamp } from '../formats/text.ts';
import { dropSignedCrls } from '../store/authorities.ts';
import { setMeta } from '../store/meta.ts';
import { migrate } from '../store/migrate.ts';
import { openSqlite } from '../store/sqlite.ts';
import { touchKrl } from '../store/ssh.ts';
import { dropAllWorkers } from '../store/workers.ts';
import { CONFIG, MANIFEST, type Manifest, manifestSchema } from './manifest.ts';
import { withStage } from './stage.ts';

export interface Restoration {
  /** The configuration file. One that is there already is kept, and otherwise the backup's is put there. */
  file: string;
  environment: Environment;
  backup: string;
  passphrase: string;
  actor: string;
  now: number;
}

const STAGE = '.restore-';

/** The whole backup is opened and checked aside first, so a wrong passphrase or a damaged file leaves nothing behind. */
export async function restore(restoration: Restoration) {
  const { data } = pathsFor(restoration.file);
  let made: string | undefined;
  try {
    made = mkdirSync(data, { recursive: true });
    const present = readdirSync(data);
    if (present.some((name) => name !== 'lost+found' && !name.startsWith('.')))
      throw new KeywardError(
        'ca_exists',
        `${data} is not empty, and a restore never replaces a CA; use an empty folder`,
      );
    // A restore that was killed leaves its stage.
    for (const name of present.filter((each) => each.startsWith(STAGE))) rmSync(join(data, name), { recursive: true });
    return await withStage(join(data, STAGE), (stage) => restoreThrough(stage, restoration));
  } catch (error) {
    if (made && readdirSync(data).length === 0) rmdirSync(data);
    throw error instanceof KeywardError ? error : fileError('restore into', data, error);
  }
}

async function restoreThrough(stage: string, { file, environment, backup, passphrase, actor, now }: Restoration) {
  const paths = pathsFor(file);
  const staged = pathsFor(join(stage, CONFIG));
  const { created, not_included } = await unpack(backup, passphrase, stage);
  if (created > now + MINUTE) {
    const fault = `the backup is from ${timestamp(created)}, which this machine's clock has not reached`;
    throw new KeywardError('clock_wrong', `${fault}; set it first, because CRL numbers come from it`);
  }
  const text = readFileSync(existsSync(file) ? file : staged.file);
  const { url, password_file } = parseConfig(text, file, environment).database;
  await prepareDatabase(staged, created, actor, now);
  if (url !== undefined) {
    const password = password_file && readSecret(password_file, 'the database password');
    await (await import('../store/copy.ts')).copyDatabase(staged.database, { url, password });
    rmSync(dirname(staged.database), { recursive: true });
  }
  createOnce(file, statSync(staged.file).mode & 0o777, () => text);
  createOnce(join(paths.data, '.gitignore'), PUBLIC, () => '*\n');
  // data/ca goes last, because that is what says there is a CA.
  for (const name of readdirSync(staged.data).sort().reverse())
    renameSync(join(staged.data, name), join(paths.data, name));
  const database = url === undefined ? 'sqlite' : 'postgres';
  return { config: file, backup_time: timestamp(created), database, not_included };
}

async function unpack(backup: string, passphrase: string, cwd: string): Promise<Manifest> {
  const decrypter = new Decrypter();
  decrypter.addPassphrase(passphrase);
  let manifest: string;
  try {
    // Synchronous, so that nothing is still being written when a failure has the stage removed.
    const files = extract({ cwd, sync: true, strict: true, preserveOwner: false });
    for await (const chunk of await decrypter.decrypt(ReadableStream.from<Uint8Array>(createReadStream(backup))))
      files.write(Buffer.from(chunk));
    files.end();
    manifest = readFileSync(join(cwd, MANIFEST), 'utf8');
  } catch (error) {
    const reason = /no identity matched/.test(messageOf(error))
      ? 'the passphrase is wrong'
      : `it is missing, damaged or not a backup (${messageOf(error)})`;
    throw new KeywardError('backup_unreadable', `cannot open ${backup}: ${reason}`);
  }
  return parseJson(manifestSchema, manifest, "the backup's manifest");
}

/** The CA went on after the backup was taken, and nothing that it handed out since may come round again. */
async function prepareDatabase({ database }: Paths, created: number, actor: string, now: number): Promise<void> {
  const store = openSqlite(database);
  try {
    await migrate(store);
    await store.write(async (tx) => {
      // Later CRLs have higher numbers than these. The worker signs new ones, numbered by the clock, before it serves.
      await dropSignedCrls(tx, {});
      await touchKrl(tx, now);
      // The record of nonces spent since is lost, so none of the old ones may count.
      await setMeta(tx, { name: 'nonce_key', value: randomBytes(32).toString('hex') });
      await dropAllWorkers(tx, {});
      await audit(tx, now, {
        event: 'backup_restored',
        actor,
        profile: null,
        detail: { backup_time: timestamp(created) },
      });
    });
  } finally {
    await store.close();
  }
}
