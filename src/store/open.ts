import { existsSync } from 'node:fs';
import type { Config } from '../config/config.ts';
import { KeywardError } from '../errors.ts';
import { readSecret } from '../files.ts';
import { checkSchema, schemaVersion } from './migrate.ts';
import { selectOne } from './statement.ts';
import type { Store } from './store.ts';

type Location = Pick<Config, 'database' | 'paths'>;

async function connect({ database, paths }: Location): Promise<Store> {
  if (database.url === undefined) return (await import('./sqlite.ts')).openSqlite(paths.database);
  return (await import('./postgres.ts')).openPostgres({
    url: database.url,
    password: database.password_file && readSecret(database.password_file, 'the database password'),
    poolSize: database.pool_size,
  });
}

async function connectChecked(location: Location, check: (store: Store) => Promise<void>): Promise<Store> {
  const store = await connect(location);
  try {
    await check(store);
    return store;
  } catch (error) {
    await store.close();
    throw error;
  }
}

/** Opens the database, making a SQLite file if there is none. Only the worker and first run may do that. */
export function createStore(location: Location): Promise<Store> {
  return connectChecked(location, (store) => requireNothingLeftBehind(store, location.paths.database));
}

const anyIssued = selectOne((db, _: object) =>
  db
    .selectFrom('certificates')
    .select('id')
    .where((eb) => eb.or([eb('protocol', '!=', 'service'), eb('revokedAt', 'is not', null)]))
    .limit(1),
);

/** Starting afresh on PostgreSQL would publish a CRL without the revocations that the SQLite file holds. */
async function requireNothingLeftBehind(store: Store, file: string): Promise<void> {
  if (store.dialect === 'sqlite' || !existsSync(file) || (await schemaVersion(store)) > 0) return;
  const old = (await import('./sqlite.ts')).openSqlite(file);
  try {
    if ((await schemaVersion(old)) === 0 || !(await anyIssued(old, {}))) return;
  } finally {
    await old.close();
  }
  const fault = `database.url names an empty database, and ${file} holds this CA's certificates and revocations`;
  throw new KeywardError(
    'store_not_copied',
    `${fault}; run \`keyward db copy\`, or move that file away to forget them`,
  );
}

/** Opens a database that a worker has already set up. */
export async function openStore(location: Location): Promise<Store> {
  const { database, paths } = location;
  if (database.url === undefined && !existsSync(paths.database)) {
    const fix = 'run `keyward init` first, or check that this user may read that folder';
    throw new KeywardError('ca_missing', `there is no database at ${paths.database}; ${fix}`);
  }
  return connectChecked(location, checkSchema);
}
