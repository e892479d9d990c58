import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { findPeer, runPeer } from '../../test/support/peers.ts';
import { freePort } from '../../test/support/ports.ts';
import type { AcmeServer } from '../acme/server.ts';
import type { Site } from '../workload.ts';
import { listenerCertificate } from './listener-certificate.ts';
import { startPinned } from './pinned-process.ts';

/** Caddy's `acme_server`, which is step-ca's library on bbolt. */
export async function startCaddy(site: Site): Promise<AcmeServer> {
  const port = await freePort();
  const listener = await listenerCertificate(site);
  const caddyfile = `{
    admin off
    skip_install_trust
    auto_https off
    default_bind 127.0.0.1
    storage file_system storage
  }
  https://localhost:${port} {
    tls ${listener.certificatePath} ${listener.keyPath}
    acme_server
  }`;
  await writeFile(join(site.folder, 'Caddyfile'), caddyfile);
  const command = [findPeer('caddy'), 'run', '--config', 'Caddyfile'];
  const caddy = await startPinned(site, { name: 'caddy', command, ready: { logged: 'serving initial configuration' } });
  const { stdout } = await runPeer('caddy', ['version']);
  return {
    version: /\d+\.\d+\.\d+/.exec(stdout)?.[0] ?? '',
    processes: [caddy],
    directoryUrl: `https://localhost:${port}/acme/local/directory`,
    listenerTrust: listener.pem,
    root: await readFile(join(site.folder, 'storage/pki/authorities/local/root.crt'), 'utf8'),
  };
}
