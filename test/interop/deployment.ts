import { mkdtemp } from 'node:fs/promises';
import { join } from 'node:path';
import { createKeyward, type Keyward } from '../support/keyward-process.ts';
import type { Environment } from '../support/peers.ts';
import { freePort } from '../support/ports.ts';
import { type ScriptedDns, startScriptedDns } from './scripted-dns.ts';

/** A running `keyward serve` that resolves names and validates challenges on loopback. */
export interface Deployment {
  keyward: Keyward;
  dns: ScriptedDns;
  /** Where Keyward looks for http-01 and tls-alpn-01 answers. */
  httpPort: number;
  tlsPort: number;
  /** An empty folder for one client's state. */
  newFolder(): Promise<string>;
  close(): Promise<void>;
}

export async function startDeployment(settings: Environment = {}): Promise<Deployment> {
  const [dns, httpPort, tlsPort] = await Promise.all([startScriptedDns(), freePort(), freePort()]);
  const keyward = await createKeyward({
    KEYWARD_VALIDATION__RESOLVERS: dns.address,
    KEYWARD_VALIDATION__HTTP_PORT: `${httpPort}`,
    KEYWARD_VALIDATION__TLS_PORT: `${tlsPort}`,
    KEYWARD_PROFILES__DEFAULT__ALLOW: '*.test,127.0.0.0/8',
    KEYWARD_PROFILES__DEFAULT__WILDCARDS: 'true',
    ...settings,
  });

  async function close(): Promise<void> {
    await keyward.close();
    await dns.close();
  }

  await keyward.serve().catch(async (error) => {
    await close();
    throw error;
  });
  return { keyward, dns, httpPort, tlsPort, close, newFolder: () => mkdtemp(join(keyward.folder, 'client-')) };
}
