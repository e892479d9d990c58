import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { runPeer } from '../support/peers.ts';
import { type Deployment, startDeployment } from './deployment.ts';
import { expectRevoked, expectTrusted, readIssued } from './relying-party.ts';

let deployment: Deployment;
beforeAll(async () => {
  deployment = await startDeployment();
  return deployment.close;
});

/** `keyType` is that of the account's key as well as the certificate's. */
async function newLego(name: string, challenge: 'http' | 'tls' | 'dns', keyType: string) {
  const { keyward, dns, httpPort, tlsPort } = deployment;
  const folder = await deployment.newFolder();
  const hook = join(folder, 'dns-hook');
  await writeFile(hook, `#!/bin/sh\n[ "$1" != present ] || ${dns.publishTxt} "$2" "$3"\n`, { mode: 0o755 });
  const solvers = {
    http: ['--http', '--http.port', `127.0.0.1:${httpPort}`],
    tls: ['--tls', '--tls.port', `127.0.0.1:${tlsPort}`],
    // The full propagation check would look for authoritative servers on port 53.
    dns: ['--dns', 'exec', '--dns.resolvers', dns.address, '--dns.disable-cp'],
  };
  const always = [
    ...['--server', keyward.directoryUrl, '--path', folder, '--accept-tos', '--email', 'lego@example.test'],
    ...['--domains', name, '--key-type', keyType, ...solvers[challenge]],
  ];
  const env = { LEGO_CA_CERTIFICATES: keyward.rootPath, EXEC_PATH: hook, EXEC_POLLING_INTERVAL: '1' };
  return {
    run: (...args: string[]) => runPeer('lego', [...always, ...args], { env }),
    issued: () => readIssued(join(folder, 'certificates', `${name.replace('*', '_')}.crt`)),
  };
}

describe('lego', () => {
  test('gets a certificate by tls-alpn-01, renews it with the same key, and revokes it', async () => {
    const lego = await newLego('alpn.lego.test', 'tls', 'ec256');
    expect((await lego.run('run')).stderr).toContain('use tls-alpn-01 solver');
    const first = await lego.issued();
    expect(first.names).toEqual(['DNS:alpn.lego.test']);
    await expectTrusted(deployment, first);

    const renewal = await lego.run('renew', '--days', '9999', '--reuse-key', '--no-random-sleep');
    expect(renewal.stderr).toContain('authorization already valid');
    const renewed = await lego.issued();
    expect(renewed.leaf.serialNumber).not.toBe(first.leaf.serialNumber);
    expect(renewed.leaf.publicKey.equals(first.leaf.publicKey)).toBe(true);

    await lego.run('revoke', '--keep', '--reason', '5');
    await expectRevoked(deployment, renewed, 'Cessation Of Operation');
    await expect(lego.run('revoke', '--keep')).rejects.toThrow('urn:ietf:params:acme:error:alreadyRevoked');
  });

  test('gets a P-384 wildcard by dns-01 through a CNAME', async () => {
    deployment.dns.add({ type: 'CNAME', name: '_acme-challenge.alias.test', data: 'alias.delegated.test' });
    const lego = await newLego('*.alias.test', 'dns', 'ec384');
    await lego.run('run');
    const issued = await lego.issued();
    expect(issued.names).toEqual(['DNS:*.alias.test']);
    expect(issued.leaf.publicKey.asymmetricKeyDetails).toEqual({ namedCurve: 'secp384r1' });
    await expectTrusted(deployment, issued);
  });

  test('validates again after deactivating its authorization', async () => {
    const lego = await newLego('http.lego.test', 'http', 'rsa2048');
    await lego.run('run', '--always-deactivate-authorizations', 'true');
    const renewal = await lego.run('renew', '--days', '9999', '--no-random-sleep');
    expect(renewal.stderr).toContain('Trying to solve HTTP-01');
    await expectTrusted(deployment, await lego.issued());
  });
});
