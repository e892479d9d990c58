import type { FastifyInstance } from 'fastify';
import type { Runtime } from '../runtime.ts';
import { readMeta } from '../store/meta.ts';
import { SCHEMA_VERSION } from '../store/migrations.ts';

/** Why this process should get no traffic, as far as it knows without asking the database. */
export type Unreadiness = () => string | undefined;

/** `/healthz` says that the process lives, so that a database outage does not get it restarted. */
export function serveHealth(app: FastifyInstance, { store }: Runtime, unreadiness: Unreadiness): void {
  const options = { config: { protocol: 'health' } };
  app.get('/healthz', options, async () => 'ok\n');
  app.get('/readyz', options, async (_, reply) => {
    const fault =
      unreadiness() ??
      (await readMeta(store, 'schema_version').then(
        (version) =>
          Number(version) === SCHEMA_VERSION ? undefined : 'the database has the schema of another release',
        () => 'the database is unavailable',
      ));
    return fault ? reply.code(503).header('retry-after', '2').send(`${fault}\n`) : 'ok\n';
  });
}
