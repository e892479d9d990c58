import { readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { runPeer } from '../support/peers.ts';
import { type Deployment, startDeployment } from './deployment.ts';
import { expectRevoked, expectTrusted, readIssued } from './relying-party.ts';
import { serveWebroot } from './webroot.ts';

let deployment: Deployment;
beforeAll(async () => {
  deployment = await startDeployment();
  return deployment.close;
});

async function newDehydrated(settings: Record<string, string>) {
  const { directoryUrl, rootPath } = deployment.keyward;
  const folder = await deployment.newFolder();
  const config = join(folder, 'config');
  const run = (...args: string[]) => runPeer('dehydrated', ['--config', config, ...args], { env: { HOME: folder } });
  const chainPath = join(folder, 'certs/site/fullchain.pem');

  async function configure(changes: Record<string, string>): Promise<void> {
    const always = { CA: directoryUrl, BASEDIR: folder, CURL_OPTS: `--cacert ${rootPath}`, KEYSIZE: '2048' };
    const lines = Object.entries({ ...always, ...settings, ...changes }).map(([key, value]) => `${key}='${value}'\n`);
    await writeFile(config, lines.join(''));
  }

  async function obtain(names: string, ...args: string[]) {
    await run('--cron', '--domain', names, '--alias', 'site', ...args);
    return readIssued(chainPath);
  }

  /** The account object that Keyward last sent. */
  async function account(): Promise<unknown> {
    const [ca = ''] = await readdir(join(folder, 'accounts'));
    return JSON.parse(await readFile(join(folder, 'accounts', ca, 'registration_info.json'), 'utf8'));
  }

  await configure({});
  await run('--register', '--accept-terms');
  return { run, configure, obtain, account, chainPath };
}

describe('dehydrated', () => {
  test('gets an RSA certificate by http-01, renews it as P-384, and revokes it', async () => {
    const dehydrated = await newDehydrated({ WELLKNOWN: await serveWebroot(deployment) });
    const first = await dehydrated.obtain('dehydrated.test www.dehydrated.test', '--algo', 'rsa');
    expect(first.names).toEqual(['DNS:dehydrated.test', 'DNS:www.dehydrated.test']);
    expect(first.leaf.publicKey.asymmetricKeyType).toBe('rsa');
    await expectTrusted(deployment, first);

    const renewed = await dehydrated.obtain('dehydrated.test www.dehydrated.test', '--force', '--algo', 'secp384r1');
    expect(renewed.leaf.publicKey.asymmetricKeyDetails).toEqual({ namedCurve: 'secp384r1' });
    await expectTrusted(deployment, renewed);

    await dehydrated.run('--revoke', dehydrated.chainPath);
    await expectRevoked(deployment, renewed);
  });

  test('gets a wildcard by dns-01, leaving Keyward to follow the CNAME', async () => {
    const { dns } = deployment;
    dns.add({ type: 'CNAME', name: '_acme-challenge.alias.test', data: 'alias.delegated.test' });
    const hook = join(await deployment.newFolder(), 'hook');
    const script = `#!/bin/sh\n[ "$1" != deploy_challenge ] || ${dns.publishTxt} alias.delegated.test "$4"\n`;
    await writeFile(hook, script, { mode: 0o755 });

    const dehydrated = await newDehydrated({ CHALLENGETYPE: 'dns-01', HOOK: hook });
    const issued = await dehydrated.obtain('alias.test *.alias.test');
    expect(issued.names).toEqual(['DNS:*.alias.test', 'DNS:alias.test']);
    await expectTrusted(deployment, issued);
  });

  test('updates its contact and deactivates its account', async () => {
    const dehydrated = await newDehydrated({
      WELLKNOWN: await deployment.newFolder(),
      CONTACT_EMAIL: 'first@example.test',
    });
    await dehydrated.configure({ CONTACT_EMAIL: 'second@example.test' });
    await dehydrated.run('--account');
    expect(await dehydrated.account()).toMatchObject({ status: 'valid', contact: ['mailto:second@example.test'] });
    // It fails unless the answer shows the account as deactivated.
    await dehydrated.run('--deactivate');
  });
});
