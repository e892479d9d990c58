// A backup is a gzipped tar file, encrypted with age, so that standard tools can open it too.
import { chmodSync, cpSync, existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { Encrypter } from 'age-encryption';
import { create as createTar } from 'tar';
import { audit } from '../audit/audit.ts';
import { pathsFor } from '../config/paths.ts';
import { KeywardError, messageOf } from '../errors.ts';
import { createSynced } from '../files.ts';
import type { Session } from '../operations/session.ts';
import { snapshot } from '../store/snapshot.ts';
import { CONFIG, MANIFEST, type Manifest } from './manifest.ts';
import { notIncluded } from './not-included.ts';
import { withStage } from './stage.ts';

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
  const manifest: Manifest = { format: 1, created: clock(), not_included: notIncluded(config) };
  const holdsRootKey = existsSync(paths.rootKey);

  await createSynced(file, (write) =>
    // The stage has links to the keys, and no copy of them, so none lingers if this process is killed.
    withStage(join(tmpdir(), 'keyward-backup-'), async (stage) => {
      const staged = pathsFor(join(stage, CONFIG));
      mkdirSync(dirname(staged.database), { recursive: true });
      await snapshot(store, paths.database, staged.database);
      // As a new database has them, before the umask of whoever restores it.
      chmodSync(dirname(staged.database), 0o770);
      chmodSync(staged.database, 0o660);
      symlinkSync(paths.file, staged.file);
      // After the database and before the keys, so that whatever one of them names is in the next.
      cpSync(paths.ca, staged.ca, { recursive: true, dereference: true });
      symlinkSync(dirname(paths.caKeys), dirname(staged.caKeys));
      writeFileSync(join(stage, MANIFEST), JSON.stringify(manifest));
      for await (const chunk of await encrypter.encrypt(ReadableStream.from(pack(stage)))) await write(chunk);
      const detail = { root_key: holdsRootKey };
      await store.write((tx) => audit(tx, clock(), { event: 'backup_created', actor, profile: null, detail }));
    }),
  ).catch((error) => {
    if (error instanceof KeywardError) throw error;
    const fix = 'run this as a user who can read all of data/, with room for the database in $TMPDIR';
    throw new KeywardError('backup_failed', `no backup was written: ${messageOf(error)}; ${fix}`, { cause: error });
  });
  return { file, holds_root_key: holdsRootKey, not_included: manifest.not_included };
}

async function* pack(cwd: string): AsyncGenerator<Uint8Array> {
  // Links are followed all the way, since a key that is mounted from elsewhere is often one.
  const options = { cwd, gzip: { level: 1 }, strict: true, follow: true };
  yield* createTar({ ...options, filter: (path) => !basename(path).startsWith('.') }, [MANIFEST, CONFIG, 'data']);
}
