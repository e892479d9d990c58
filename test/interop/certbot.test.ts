import { cp, readFile } from 'node:fs/promises';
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

/** Its folders are its own, and with them its lock files, hooks and account. */
async function newCertbot() {
  const { keyward, httpPort } = deployment;
  const folder = await deployment.newFolder();
  const always = [
    ...['--server', keyward.directoryUrl, '--config-dir', folder, '--work-dir', 'work', '--logs-dir', 'logs'],
    ...['--non-interactive', '--agree-tos', '--email', 'first@example.test', '--no-eff-email', '--no-directory-hooks'],
  ];
  const env = { HOME: folder, REQUESTS_CA_BUNDLE: keyward.rootPath };
  const run = (...args: string[]) => runPeer('certbot', [...always, ...args], { cwd: folder, env });
  const live = (file: string) => join(folder, 'live/site', file);
  const issued = () => readIssued(live('fullchain.pem'));
  const standalone = ['--standalone', '--http-01-address', '127.0.0.1', '--http-01-port', `${httpPort}`];

  async function obtain(names: string, ...args: string[]) {
    await run(
      'certonly',
      '--cert-name',
      'site',
      '-d',
      names,
      ...(args.includes('--manual') ? [] : standalone),
      ...args,
    );
    return issued();
  }

  /** Debian's certbot 2.1 crashes while reporting any server's problem document, so only its log has the text. */
  async function refusalOf(attempt: Promise<unknown>): Promise<string | undefined> {
    await expect(attempt).rejects.toThrow();
    const log = await readFile(join(folder, 'logs/letsencrypt.log'), 'utf8');
    return [...log.matchAll(/^acme\.messages\.Error: (.+)/gm)].at(-1)?.[1];
  }

  return { folder, run, live, issued, obtain, refusalOf };
}

describe('certbot', () => {
  test('gets a certificate by http-01, renews it, and revokes only the renewed one', async () => {
    const certbot = await newCertbot();
    const first = await certbot.obtain('www.certbot.test,certbot.test');
    expect(first.names).toEqual(['DNS:certbot.test', 'DNS:www.certbot.test']);
    expect(first.leaf.publicKey.asymmetricKeyDetails).toEqual({ namedCurve: 'prime256v1' });
    await expectTrusted(deployment, first);

    await certbot.run('renew', '--force-renewal', '--no-random-sleep-on-renew');
    const renewed = await certbot.issued();
    expect(renewed.leaf.serialNumber).not.toBe(first.leaf.serialNumber);
    await expectTrusted(deployment, renewed);

    await certbot.run('revoke', '--cert-name', 'site', '--reason', 'superseded', '--no-delete-after-revoke');
    await expectRevoked(deployment, renewed, 'Superseded');
    await expectTrusted(deployment, first);
  });

  test('gets a wildcard and its base name by dns-01', async () => {
    const certbot = await newCertbot();
    const hook = `${deployment.dns.publishTxt} "_acme-challenge.$CERTBOT_DOMAIN" "$CERTBOT_VALIDATION"`;
    const manual = ['--manual', '--preferred-challenges', 'dns', '--manual-auth-hook', hook];
    const issued = await certbot.obtain('*.wild.test,wild.test', ...manual);
    expect(issued.names).toEqual(['DNS:*.wild.test', 'DNS:wild.test']);
    await expectTrusted(deployment, issued);
  });

  test("revokes another account's certificate only with its RSA key, which is then refused", async () => {
    const [owner, finder] = await Promise.all([newCertbot(), newCertbot()]);
    const issued = await owner.obtain('leaked.test', '--key-type', 'rsa', '--reuse-key');
    expect(issued.leaf.publicKey.asymmetricKeyType).toBe('rsa');

    await finder.run('register');
    const revoke = ['revoke', '--cert-path', owner.live('cert.pem'), '--no-delete-after-revoke'];
    expect(await finder.refusalOf(finder.run(...revoke))).toContain('error:unauthorized');
    await expectTrusted(deployment, issued);

    await finder.run(...revoke, '--key-path', owner.live('privkey.pem'), '--reason', 'keycompromise');
    await expectRevoked(deployment, issued, 'Key Compromise');
    const renewal = owner.run('renew', '--force-renewal', '--no-random-sleep-on-renew');
    expect(await owner.refusalOf(renewal)).toMatch(/error:bad(CSR|PublicKey).*compromise/);
  });

  test("revokes another account's certificate after proving control of its names", async () => {
    const [former, current] = await Promise.all([newCertbot(), newCertbot()]);
    const issued = await former.obtain('handed-over.test');
    await current.obtain('handed-over.test');
    await current.run('revoke', '--cert-path', former.live('cert.pem'), '--no-delete-after-revoke');
    await expectRevoked(deployment, issued);
  });

  test('updates its contact, and cannot order once it has deactivated its account', async () => {
    const [certbot, copy] = await Promise.all([newCertbot(), newCertbot()]);
    await certbot.run('register');
    await certbot.run('update_account', '--email', 'second@example.test');
    expect((await certbot.run('show_account')).stdout).toContain('Email contact: second@example.test');

    // certbot deletes the key of an account that it deactivates.
    await cp(join(certbot.folder, 'accounts'), join(copy.folder, 'accounts'), { recursive: true });
    await certbot.run('unregister');
    expect(await copy.refusalOf(copy.obtain('too-late.test'))).toMatch(/error:unauthorized.*deactivated/);
  });

  test('is told which name the policy refuses', async () => {
    const certbot = await newCertbot();
    const refusal = await certbot.refusalOf(certbot.obtain('fine.test,outside.example'));
    expect(refusal).toMatch(/error:rejectedIdentifier.*outside\.example/);
  });

  test('is told what a failed challenge tried', async () => {
    const certbot = await newCertbot();
    const publishNothing = ['--manual', '--preferred-challenges', 'dns', '--manual-auth-hook', 'true'];
    await expect(certbot.obtain('absent.test', ...publishNothing)).rejects.toThrow(
      /Detail: .*_acme-challenge\.absent\.test/,
    );
  });
});
