// What the OCSP and ARI workloads share: one certificate, and clients that ask about it again and again.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type HttpsConnection, httpsConnection, type Response } from '../https-connection.ts';
import { type KeywardServer, startKeyward, startKeywardOnPostgres } from '../servers/keyward.ts';
import type { Load, Site, Target, Workload } from '../workload.ts';

export interface Query {
  send(connection: HttpsConnection): Promise<Response>;
  /** Throws unless the body is the right answer. */
  check(body: Buffer): void;
}

const SAMPLE_EVERY = 200;

/** Issues a certificate, and returns its chain. */
export async function issueChain(site: Site, server: KeywardServer): Promise<string> {
  await server.run(['cert', 'issue', 'queried.bench.test', '--out', 'queried.crt']);
  return readFile(join(site.folder, 'queried.crt'), 'utf8');
}

export function queryLoad(site: Site, server: KeywardServer, query: Query, count: number): Load {
  let sample: Buffer[] = [];
  let answered = 0;
  const clients = Array.from({ length: count }, () => {
    const connection = httpsConnection(server.url, server.listenerTrust);
    site.defer(async () => connection.close());
    return async () => {
      const { status, body } = await query.send(connection);
      if (status !== 200) throw new Error(`The query was answered with ${status}: ${body}`);
      if (answered++ % SAMPLE_EVERY === 0) sample.push(body);
    };
  });
  return {
    clients,
    prepare() {
      sample = [];
      answered = 0;
    },
    async verify() {
      for (const body of sample) query.check(body);
      return sample.length;
    },
  };
}

export function queryTargets(queryFor: (chain: string, server: KeywardServer) => Query): Workload['targets'] {
  const target =
    (start: (site: Site) => Promise<KeywardServer>): Target =>
    async (site) => {
      const server = await start(site);
      const query = queryFor(await issueChain(site, server), server);
      return { server, connect: async (count) => queryLoad(site, server, query, count) };
    };
  return { keyward: target(startKeyward), 'keyward-postgres': target(startKeywardOnPostgres) };
}
