import { existsSync } from 'node:fs';
import type { Config } from '../config/config.ts';
import { KeywardError } from '../errors.ts';
import { readSecret } from '../files.ts';
import { checkSchema } from './migrate.ts';
import type { Store } from './store.ts';

type Location = Pick<Config, 'database' | 'paths'>;

/** Opens the database, making a SQLite file if there is none. Only the worker and first run may do that. */
export async function createStore({ database, paths }: Location): Promise<Store> {
  if (database.url === undefined) return (await import('./sqlite.ts')).openSqlite(paths.database);
  return (await import('./postgres.ts')).openPostgres({
    url: database.url,
    password: database.password_file && readSecret(database.password_file, 'the database password'),
    poolSize: database.pool_size,
  });
}

/** Opens a database that a worker has already set up. */
export async function openStore(location: Location): Promise<Store> {
  const { database, paths } = location;
  if (database.url === undefined && !existsSync(paths.database)) {
    const fix = 'run `keyward init` first, or check that this user may read that folder';
    throw new KeywardError('ca_missing', `there is no database at ${paths.database}; ${fix}`);
  }
  const store = await createStore(location);
  try {
    await checkSchema(store);
    return store;
  } catch (error) {
    await store.close();
    throw error;
  }
}
