import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { isIP } from 'node:net';
import { join } from 'node:path';
import { connect } from 'node:tls';
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { findPeer, type Program, startProgram } from '../support/peers.ts';
import { type Deployment, startDeployment } from './deployment.ts';
import { expectTrusted, type Issued, parseIssued } from './relying-party.ts';

const PATIENCE = { timeout: 30_000 };

let deployment: Deployment;
beforeAll(async () => {
  deployment = await startDeployment();
  return deployment.close;
});

interface Site {
  folder: string;
  name: string;
  challenge: 'http-01' | 'tls-alpn-01';
  /** Treats any certificate as due for renewal. */
  renewNow?: boolean;
}

/** Keyward is its only issuer, for retries too; it has no admin endpoint and leaves the system's trust alone. */
async function startCaddy({ folder, name, challenge, renewNow }: Site): Promise<Program> {
  const { keyward, httpPort, tlsPort } = deployment;
  const caddyfile = `{
    admin off
    skip_install_trust
    default_bind 127.0.0.1
    http_port ${httpPort}
    https_port ${tlsPort}
    ${renewNow ? 'renewal_window_ratio 0.999999999' : ''}
  }
  ${name} {
    tls {
      issuer acme {
        dir ${keyward.directoryUrl}
        test_dir ${keyward.directoryUrl}
        trusted_roots ${keyward.rootPath}
        ${challenge === 'http-01' ? 'disable_tlsalpn_challenge' : 'disable_http_challenge'}
      }
    }
    respond ok
  }`;
  await writeFile(join(folder, 'Caddyfile'), caddyfile);
  const caddy = startProgram(findPeer('caddy'), ['run', '--config', 'Caddyfile'], {
    cwd: folder,
    env: { HOME: folder },
  });
  onTestFinished(async () => void (await caddy.stop()));
  return caddy;
}

/** The chain that Caddy presents, once a client that trusts only the root accepts it for the name. */
async function servedChain(name: string): Promise<Issued> {
  const ca = await readFile(deployment.keyward.rootPath);
  const socket = connect({
    host: '127.0.0.1',
    port: deployment.tlsPort,
    ca,
    ...(isIP(name) ? {} : { servername: name }),
  });
  try {
    await once(socket, 'secureConnect');
    const { raw, issuerCertificate } = socket.getPeerCertificate(true);
    return parseIssued([raw, issuerCertificate.raw].map((der) => new X509Certificate(der).toString()).join(''));
  } finally {
    socket.destroy();
  }
}

/** Caddy logs that it has a certificate a moment before it serves it. */
async function obtained(caddy: Program, name: string): Promise<Issued> {
  await caddy.waitFor('it had a certificate', ({ stderr }) => stderr.includes('certificate obtained successfully'));
  return vi.waitFor(() => servedChain(name), PATIENCE);
}

describe('Caddy', () => {
  test('serves a certificate that it got by tls-alpn-01, and then its renewal', async () => {
    const site: Site = { folder: await deployment.newFolder(), name: 'alpn.caddy.test', challenge: 'tls-alpn-01' };
    const caddy = await startCaddy(site);
    const first = await obtained(caddy, site.name);
    expect(first.names).toEqual(['DNS:alpn.caddy.test']);
    await expectTrusted(deployment, first);
    await caddy.stop();

    const restarted = await startCaddy({ ...site, renewNow: true });
    await restarted.waitFor('it had renewed', ({ stderr }) => stderr.includes('certificate renewed successfully'));
    await expect.poll(async () => (await servedChain(site.name)).chain, PATIENCE).not.toBe(first.chain);
    await expectTrusted(deployment, await servedChain(site.name));
  });

  test('serves a certificate that it got by http-01', async () => {
    const caddy = await startCaddy({
      folder: await deployment.newFolder(),
      name: 'http.caddy.test',
      challenge: 'http-01',
    });
    await expectTrusted(deployment, await obtained(caddy, 'http.caddy.test'));
  });

  test('serves a certificate for an IP address that it got by tls-alpn-01', async () => {
    const caddy = await startCaddy({
      folder: await deployment.newFolder(),
      name: '127.0.0.1',
      challenge: 'tls-alpn-01',
    });
    const issued = await obtained(caddy, '127.0.0.1');
    expect(issued.names).toEqual(['IP Address:127.0.0.1']);
    await expectTrusted(deployment, issued);
  });
});
