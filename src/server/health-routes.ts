import type { FastifyInstance } from 'fastify';
import type { Runtime } from '../runtime.ts';
import { readMeta } from '../store/meta.ts';
import { SCHEMA_VERSION } from '../store/migrations.ts';

/** Why this process should get no traffic, as far as it knows without asking the database. */
export type Unreadiness = () => string | undefined;

/** Under the time that probes and scrapes commonly allow. */
const PROBE_LIMIT_MS = 2000;

/** A database that has gone silent must be reported as down, and not make the probe itself time out. */
export function promptly<T>(query: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(reject, PROBE_LIMIT_MS, new Error('the database did not answer'));
    query.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** `/healthz` says that the process lives, so that a database outage does not get it restarted. */
export function serveHealth(app: FastifyInstance, { store }: Runtime, unreadiness: Unreadiness): void {
  const options = { config: { protocol: 'health' } };
  app.get('/healthz', options, async () => 'ok\n');
  app.get('/readyz', options, async (_, reply) => {
    const fault =
      unreadiness() ??
      (await promptly(readMeta(store, 'schema_version')).then(
        (version) =>
          Number(version) === SCHEMA_VERSION ? undefined : 'the database has the schema of another release',
        () => 'the database is unavailable',
      ));
    return fault ? reply.code(503).header('retry-after', '2').send(`${fault}\n`) : 'ok\n';
  });
}
