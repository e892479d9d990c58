import { hash } from 'node:crypto';
import { startHttp01Server } from '../../test/support/challenge-servers.ts';
import { startDnsServer } from '../../test/support/dns-server.ts';
import type { Site } from '../workload.ts';
import { DNS_PORT, HTTP_PORT } from './server.ts';

export interface Solver {
  type: 'http-01' | 'dns-01';
  /** Returns how to take the answer down again. */
  publish(name: string, token: string, keyAuthorization: string): () => void;
}

export async function startSolver(site: Site, type: Solver['type']): Promise<Solver> {
  const dns = await startDnsServer({ port: DNS_PORT });
  site.defer(dns.close);
  const http = await startHttp01Server({ port: HTTP_PORT });
  site.defer(http.close);
  return {
    type,
    publish(name, token, keyAuthorization) {
      if (type === 'http-01') {
        http.answers.set(token, keyAuthorization);
        return () => http.answers.delete(token);
      }
      const owner = `_acme-challenge.${name}`;
      dns.add({ type: 'TXT', name: owner, data: hash('sha256', keyAuthorization, 'base64url') });
      return () => dns.remove(owner);
    },
  };
}
