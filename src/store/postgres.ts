import pg from 'pg';
import { codeOf } from '../errors.ts';
import { listenForSignals, notification } from './postgres-listener.ts';
import { type Channel, createSignals } from './signals.ts';
import { type Sql, type Store, type Transaction, unavailable } from './store.ts';

export interface PostgresSettings {
  url: string;
  password?: string;
  poolSize: number;
}

const CONNECT_TIMEOUT_MS = 3000;
const STATEMENT_TIMEOUT_MS = 30_000;
const DEADLOCK_ATTEMPTS = 3;

export function openPostgres(settings: PostgresSettings): Store {
  const connection = connectionFor(settings);
  const pool = new pg.Pool({ ...connection, max: settings.poolSize, idleTimeoutMillis: 60_000 });
  // A connection that breaks is dropped by the pool, and the query that was using it reports the error.
  pool.on('error', () => {});
  pool.on('connect', (client) => client.on('error', () => {}));
  const stops: (() => Promise<void>)[] = [];
  const signals = createSignals((channel) => {
    stops.push(listenForSignals(connection, channel, (key) => signals.deliver(channel, key)));
  });

  async function attempt<T>(work: (tx: Transaction) => Promise<T>): Promise<T> {
    const client = await pool.connect().catch(rethrow);
    const raised: [Channel, string][] = [];
    // The connection is pipelined, so `begin` travels with the first statement, and notifications with `commit`.
    const begun = client.query('begin');
    const send = (sql: Sql) => Promise.all([begun, client.query(sql)]).then(([, result]) => result, rethrow);
    begun.catch(() => {});
    try {
      const result = await work({
        dialect: 'postgres',
        select: async (sql) => (await send(sql)).rows,
        change: async (sql) => (await send(sql)).rowCount ?? 0,
        signal: (channel, key) => void raised.push([channel, key]),
      });
      const unheard = raised.filter(([channel, key]) => !signals.heard(channel, key));
      const notified = unheard.map(([channel, key]) => send(notification(channel, key)));
      const [commit] = await Promise.all([send({ text: 'commit', values: [] }), ...notified]);
      // PostgreSQL answers a commit after a failed statement with a rollback, and no error.
      if (commit.command !== 'COMMIT') throw new Error('the transaction was rolled back');
      client.release();
      for (const [channel, key] of raised) signals.deliver(channel, key);
      return result;
    } catch (error) {
      await client.query('rollback').then(
        () => client.release(),
        () => client.release(true),
      );
      throw error;
    }
  }

  return {
    dialect: 'postgres',
    listen: signals.listen,
    select: (sql) => pool.query(sql).then((result) => result.rows, rethrow),
    async write(work) {
      for (let count = 1; ; count++) {
        try {
          return await attempt(work);
        } catch (error) {
          if (codeOf(error) !== '40P01' || count === DEADLOCK_ATTEMPTS) throw error;
        }
      }
    },
    async close() {
      await Promise.all([pool.end(), ...stops.map((stop) => stop())]);
    },
  };
}

function connectionFor({ url, password }: PostgresSettings): pg.ClientConfig {
  const types = new pg.TypeOverrides();
  // Our 64-bit columns hold times and counts, all far below 2^53.
  types.setTypeParser(pg.types.builtins.INT8, Number);
  return {
    // What the URL says wins over any other option, even when it is silent, so the password goes into it.
    connectionString:
      password === undefined ? url : `${url}${url.includes('?') ? '&' : '?'}password=${encodeURIComponent(password)}`,
    application_name: 'keyward',
    pipeline: true,
    keepAlive: true,
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    statement_timeout: STATEMENT_TIMEOUT_MS,
    query_timeout: STATEMENT_TIMEOUT_MS + CONNECT_TIMEOUT_MS,
    // A process that freezes in mid-transaction must not keep its row locks.
    idle_in_transaction_session_timeout: STATEMENT_TIMEOUT_MS,
    types,
  };
}

/** SQLSTATE classes for connection, authorization, read-only, missing database, resources, operator and system. */
const OUTAGE = /^(08|28|25006|25P03|3D|53|57|58)/;

function rethrow(error: unknown): never {
  throw error instanceof pg.DatabaseError && !OUTAGE.test(error.code ?? '') ? error : unavailable(error);
}
