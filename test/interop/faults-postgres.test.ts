import { expect, onTestFinished, test } from 'vitest';
import { openPostgres } from '../../src/store/postgres.ts';
import type { Transaction } from '../../src/store/store.ts';
import { startPostgres } from '../support/postgres.ts';

test('a full disk is an outage for every statement that was sent with the one that met it', async () => {
  const postgres = await startPostgres({ settings: { fsync: 'off' } });
  onTestFinished(() => postgres.close());
  const store = openPostgres({ url: await postgres.createDatabase(), poolSize: 1 });
  onTestFinished(() => store.close());
  const fail = (tx: Transaction) => tx.change({ text: 'do $$ begin raise disk_full; end $$', values: [] });
  const read = (tx: Transaction) => tx.select({ name: 'read', text: 'select 1 as one', values: [] });

  // Which branch of a `Promise.all` fails first depends on how deep each is, and not on the order of the statements.
  let outcomes: PromiseSettledResult<unknown>[] = [];
  const writing = store.write(async (tx) => {
    outcomes = await Promise.allSettled([fail(tx), read(tx), read(tx)]);
  });
  const outage = { code: 'store_unavailable' };
  await expect.soft(writing).rejects.toMatchObject(outage);
  expect.soft(outcomes).toMatchObject([{ reason: outage }, { reason: outage }, { reason: outage }]);
  expect(await store.write(read)).toEqual([{ one: 1 }]);
});
