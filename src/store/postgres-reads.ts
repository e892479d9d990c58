import type pg from 'pg';
import type { Sql } from './store.ts';

interface Read {
  sql: Sql;
  resolve(result: Promise<pg.QueryResult>): void;
}

/** Statements that are sent in one tick leave in one packet. The connection must be pipelined. */
export function sendTogether({ connection: { stream } }: pg.PoolClient): void {
  stream.cork();
  process.nextTick(() => stream.uncork());
}

/**
 * A round trip costs more than a look-up, so the prepared reads of one turn of the event loop share one. Each is still
 * a transaction of its own. Other reads, such as searches, may be slow, and go alone.
 */
export function gatheredReads(pool: pg.Pool): (sql: Sql) => Promise<pg.QueryResult> {
  const waiting: Read[] = [];

  async function send(): Promise<void> {
    const connecting = pool.connect();
    const client = await connecting.catch(() => undefined);
    if (client) sendTogether(client);
    const results = waiting.splice(0).map(({ sql, resolve }) => {
      const result = connecting.then((connected) => connected.query(sql));
      resolve(result);
      return result;
    });
    const isSuspect = (await Promise.allSettled(results)).some(({ status }) => status === 'rejected');
    client?.release(isSuspect);
  }

  return (sql) => {
    if (sql.name === undefined) return pool.query(sql);
    if (waiting.length === 0) setImmediate(send);
    return new Promise((resolve) => waiting.push({ sql, resolve }));
  };
}
