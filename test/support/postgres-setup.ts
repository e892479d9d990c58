import type { TestProject } from 'vitest/node';
import { startPostgres } from './postgres.ts';

/** One server for the whole `postgres` project. `freshDatabase` gives each test a database of its own on it. */
export default async function setUp(project: TestProject): Promise<() => Promise<void>> {
  const postgres = await startPostgres({ settings: { fsync: 'off', max_connections: '400' } });
  // Not in process.env, which other projects of the same run would inherit.
  project.config.env.TEST_POSTGRES_URL = await postgres.createDatabase();
  return postgres.close;
}
