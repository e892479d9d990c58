import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { findPeer, startProgram } from '../../test/support/peers.ts';
import { freePort } from '../../test/support/ports.ts';
import { type AcmeServer, HTTP_PORT, RESOLVER } from '../acme/server.ts';
import { httpsConnection } from '../https-connection.ts';
import type { Site } from '../workload.ts';
import { listenerCertificate } from './listener-certificate.ts';
import { startPinned } from './pinned-process.ts';

/** Pebble keeps everything in memory, and validates each challenge three times. */
export async function startPebble(site: Site): Promise<AcmeServer> {
  const [port, managementPort] = await Promise.all([freePort(), freePort()]);
  const listener = await listenerCertificate(site);
  const config = {
    listenAddress: `127.0.0.1:${port}`,
    managementListenAddress: `127.0.0.1:${managementPort}`,
    certificate: listener.certificatePath,
    privateKey: listener.keyPath,
    httpPort: HTTP_PORT,
  };
  await writeFile(join(site.folder, 'pebble.json'), JSON.stringify({ pebble: config }));
  const pebble = await startPinned(site, {
    name: 'pebble',
    command: [findPeer('pebble'), '-config', 'pebble.json', '-dnsserver', RESOLVER],
    // By default Pebble sleeps and refuses good nonces, to test clients.
    env: { PEBBLE_VA_NOSLEEP: '1', PEBBLE_WFE_NONCEREJECT: '0' },
    ready: { port },
  });

  const rootUrl = `https://localhost:${managementPort}/roots/0`;
  const management = httpsConnection(rootUrl, listener.pem);
  const root = await management.request('GET', rootUrl).finally(management.close);
  // Pebble cannot print its own version.
  const { stdout } = await startProgram('dpkg-query', ['--show', 'pebble']).exited;
  return {
    version: /\d+\.\d+\.\d+/.exec(stdout)?.[0] ?? '',
    processes: [pebble],
    directoryUrl: `https://localhost:${port}/dir`,
    listenerTrust: listener.pem,
    root: root.body.toString(),
  };
}
