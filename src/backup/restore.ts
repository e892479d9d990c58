import { randomBytes } from 'node:crypto';
import {
  chmodSync,
  createReadStream,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { Decrypter } from 'age-encryption';
import { extract } from 'tar';
import { audit } from '../audit/audit.ts';
import type { Environment } from '../config/environment.ts';
import { parseConfig } from '../config/load.ts';
import { type Paths, pathsFor } from '../config/paths.ts';
import { KeywardError, messageOf } from '../errors.ts';
import { createOnce, PUBLIC, readSecret } from '../files.ts';
import { MINUTE } from '../formats/duration.ts';
import { parseJson } from '../formats/json.ts';
import { timestamp } from '../formats/text.ts';
import { dropSignedCrls } from '../store/authorities.ts';
import { setMeta } from '../store/meta.ts';
import { migrate } from '../store/migrate.ts';
import { openSqlite } from '../store/sqlite.ts';
import { touchKrl } from '../store/ssh.ts';
import { dropAllWorkers } from '../store/workers.ts';
import { CONFIG, MANIFEST, manifestSchema } from './manifest.ts';

export interface Restoration {
  /** The configuration file. One that is there already is kept, and otherwise the backup's is put there. */
  file: string;
  environment: Environment;
  backup: string;
  passphrase: string;
  actor: string;
  now: number;
}

/** The whole backup is opened and checked aside first, so a wrong passphrase or a damaged file leaves nothing behind. */
export async function restore({ file, environment, backup, passphrase, actor, now }: Restoration) {
  const paths = pathsFor(file);
  mkdirSync(paths.data, { recursive: true });
  if (readdirSync(paths.data).some((name) => name !== 'lost+found' && !name.startsWith('.'))) {
    throw new KeywardError(
      'ca_exists',
      `${paths.data} is not empty, and a restore never replaces a CA; use an empty folder`,
    );
  }
  const stage = mkdtempSync(join(paths.data, '.restore-'));
  try {
    await unpack(backup, passphrase, stage);
    const staged = pathsFor(join(stage, CONFIG));
    const { created } = parseJson(manifestSchema, readFileSync(join(stage, MANIFEST), 'utf8'), "the backup's manifest");
    if (created > now + MINUTE) {
      throw new KeywardError(
        'clock_wrong',
        `the backup is from ${timestamp(created)}, and CRL numbers come from the clock; set this machine's`,
      );
    }
    const text = readFileSync(existsSync(file) ? file : staged.file);
    const { url, password_file } = parseConfig(text, file, environment).database;
    chmodSync(dirname(staged.database), 0o750);
    chmodSync(staged.database, 0o640);
    await prepareDatabase(staged, created, actor, now);
    if (url !== undefined) {
      const password = password_file && readSecret(password_file, 'the database password');
      await (await import('../store/copy.ts')).copyDatabase(staged.database, { url, password });
      rmSync(dirname(staged.database), { recursive: true });
    }
    createOnce(file, PUBLIC, () => text);
    createOnce(join(paths.data, '.gitignore'), PUBLIC, () => '*\n');
    // data/ca goes last, because that is what says there is a CA.
    for (const name of readdirSync(staged.data).sort().reverse())
      renameSync(join(staged.data, name), join(paths.data, name));
    return { config: file, backup_time: timestamp(created), database: url === undefined ? 'sqlite' : 'postgres' };
  } finally {
    rmSync(stage, { recursive: true, force: true });
  }
}

async function unpack(backup: string, passphrase: string, cwd: string): Promise<void> {
  const decrypter = new Decrypter();
  decrypter.addPassphrase(passphrase);
  try {
    const plain = await decrypter.decrypt(ReadableStream.from<Uint8Array>(createReadStream(backup)));
    await pipeline(plain, extract({ cwd, strict: true, preserveOwner: false }));
  } catch (error) {
    const reason = /no identity matched/.test(messageOf(error))
      ? 'the passphrase is wrong'
      : `it is missing, damaged or not a backup (${messageOf(error)})`;
    throw new KeywardError('backup_unreadable', `cannot open ${backup}: ${reason}`);
  }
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
