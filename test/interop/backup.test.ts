import { readdirSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { backUpAndRestore, emptyFolder } from '../cli/backup-story.ts';
import { type Postgres, startPostgres } from '../support/postgres.ts';

let postgres: Postgres;
beforeAll(async () => {
  postgres = await startPostgres();
});
afterAll(() => postgres.close());

const database = async () => ({ KEYWARD_DATABASE__URL: await postgres.createDatabase() });

test('a backup of PostgreSQL restores into an empty database, and never into one that holds a CA', async () => {
  const from = await database();
  const { backup } = await backUpAndRestore(from, await database());
  const next = await emptyFolder(from);
  expect(await next.run(['restore', backup])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('already has tables'),
  });
  expect(readdirSync(next.folder)).toEqual([]);
});

test('a backup of PostgreSQL restores onto SQLite', async () => {
  await backUpAndRestore(await database(), {});
});
