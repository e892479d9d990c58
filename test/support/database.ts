import { randomBytes } from 'node:crypto';
import pg from 'pg';

/**
 * The settings that give a test a database of its own. That is SQLite, unless TEST_POSTGRES_URL names a server, which
 * is how the same suite runs on both.
 */
export async function freshDatabase(): Promise<{ KEYWARD_DATABASE__URL?: string }> {
  const server = process.env.TEST_POSTGRES_URL;
  if (server === undefined) return {};
  const name = `test_${randomBytes(8).toString('hex')}`;
  const client = new pg.Client(server);
  await client.connect();
  await client.query(`create database ${name}`).finally(() => client.end());
  return { KEYWARD_DATABASE__URL: Object.assign(new URL(server), { pathname: name }).href };
}
