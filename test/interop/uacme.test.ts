import { copyFile, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { findPeer, startProgram } from '../support/peers.ts';
import { type Deployment, startDeployment } from './deployment.ts';
import { expectRevoked, expectTrusted, readIssued } from './relying-party.ts';
import { serveWebroot } from './webroot.ts';

let deployment: Deployment;
beforeAll(async () => {
  deployment = await startDeployment();
  return deployment.close;
});

// Debian's uacme can trust only the system's bundle, so it runs in a mount namespace where that file is the root.
const WITH_TRUST = [
  ...['--map-root-user', '--mount', 'sh', '-c'],
  'mount --bind "$0" /etc/ssl/certs/ca-certificates.crt && exec "$@"',
];

/** Without a webroot it declines every challenge. */
async function newUacme(keyType: 'RSA' | 'EC', webroot?: string) {
  const { directoryUrl, rootPath } = deployment.keyward;
  const folder = await deployment.newFolder();
  const hook = join(folder, 'hook');
  const answer = webroot ? `[ "$2" = http-01 ] && printf %s "$5" >"${webroot}/$4"` : 'false';
  await writeFile(hook, `#!/bin/sh\n${answer}\n`, { mode: 0o755 });
  const always = ['--acme-url', directoryUrl, '--confdir', folder, '--type', keyType, '--hook', hook, '--yes', '-v'];

  async function run(...args: string[]): Promise<void> {
    const command = [...WITH_TRUST, rootPath, findPeer('uacme'), ...always, ...args];
    const { code, stderr } = await startProgram('unshare', command, { input: 'y\n' }).exited;
    if (code !== 0) throw new Error(`uacme ${args.join(' ')} exited with ${code}:\n${stderr}`);
  }

  return {
    run,
    accountKey: join(folder, 'private/key.pem'),
    certificate: (name: string) => join(folder, name, 'cert.pem'),
    certificateKey: (name: string) => join(folder, 'private', name, 'key.pem'),
  };
}

describe('uacme', () => {
  test('gets a certificate for an IP address', async () => {
    const uacme = await newUacme('EC', await serveWebroot(deployment));
    await uacme.run('new');
    await uacme.run('issue', '127.0.0.1', 'address.uacme.test');
    const issued = await readIssued(uacme.certificate('127.0.0.1'));
    expect(issued.names).toEqual(['DNS:address.uacme.test', 'IP Address:127.0.0.1']);
    await expectTrusted(deployment, issued);
  });

  test('keeps its authorizations and certificates across a key rollover, and the old key loses them', async () => {
    const name = 'rollover.uacme.test';
    const [uacme, unanswering] = [await newUacme('RSA', await serveWebroot(deployment)), await newUacme('EC')];
    await uacme.run('new', 'uacme@example.test');
    await uacme.run('issue', name);
    const issued = await readIssued(uacme.certificate(name));
    const oldKey = await readFile(uacme.accountKey);
    await uacme.run('newkey', '--type', 'EC');

    await unanswering.run('new');
    await copyFile(uacme.accountKey, unanswering.accountKey);
    await unanswering.run('issue', name);
    await expectTrusted(deployment, await readIssued(unanswering.certificate(name)));
    await unanswering.run('revoke', uacme.certificate(name));
    await expectRevoked(deployment, issued);

    await writeFile(uacme.accountKey, oldKey);
    await expect(uacme.run('issue', '--force', name)).rejects.toThrow(/no account associated/);
  });

  test("revokes with the certificate's own EC key", async () => {
    const name = 'own-key.uacme.test';
    const uacme = await newUacme('EC', await serveWebroot(deployment));
    await uacme.run('new');
    await uacme.run('issue', name);
    const issued = await readIssued(uacme.certificate(name));
    await uacme.run('revoke', '--reason', '1', uacme.certificate(name), uacme.certificateKey(name));
    await expectRevoked(deployment, issued, 'Key Compromise');
  });

  test('updates its account, and cannot use it once deactivated', async () => {
    const uacme = await newUacme('EC');
    await uacme.run('new', 'first@example.test');
    await uacme.run('update', 'second@example.test');
    await uacme.run('deactivate');
    await expect(uacme.run('update', 'third@example.test')).rejects.toThrow('urn:ietf:params:acme:error:unauthorized');
  });
});
