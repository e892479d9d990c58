import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { createKeyward } from '../support/keyward-process.ts';
import { runPeer } from '../support/peers.ts';

test('OpenSSL, trusting only the root, sees good and then revoked from a front in a process of its own', async () => {
  const keyward = await createKeyward();
  onTestFinished(keyward.close);
  await keyward.run(['init']);
  await keyward.serve(['--role', 'worker']);
  await keyward.serve(['--role', 'acme']);
  const inFolder = (name: string) => join(keyward.folder, name);
  const openssl = (...args: string[]) => runPeer('openssl', args, { cwd: keyward.folder });

  await keyward.run(['cert', 'issue', 'ocsp.test', '--out', 'cert.pem']);
  const chain = await readFile(inFolder('cert.pem'), 'utf8');
  await writeFile(inFolder('chain.pem'), chain.slice(chain.indexOf('-----BEGIN', 1)));
  const url = (await openssl('x509', '-in', 'cert.pem', '-noout', '-ocsp_uri')).stdout.trim();
  expect(url.startsWith(`${keyward.plainUrl}/`)).toBe(true);

  /** A missing nonce would add a warning to the error output. */
  async function ocsp(...args: string[]): Promise<string> {
    const { stdout, stderr } = await openssl('ocsp', '-CAfile', keyward.rootPath, '-issuer', 'chain.pem', ...args);
    expect(stderr).toBe('Response verify OK\n');
    return stdout;
  }

  async function expectEverywhere(status: RegExp): Promise<void> {
    for (const nonce of ['-nonce', '-no_nonce']) {
      expect(await ocsp(nonce, '-cert', 'cert.pem', '-url', url, '-reqout', 'request.der')).toMatch(status);
      // OpenSSL only posts, so its request is sent by GET here, and it judges the response.
      const base64 = await readFile(inFolder('request.der'), 'base64');
      const response = await fetch(`${url}/${encodeURIComponent(base64)}`);
      await writeFile(inFolder('response.der'), Buffer.from(await response.arrayBuffer()));
      await ocsp('-reqin', 'request.der', '-respin', 'response.der');
      expect(await ocsp('-no_nonce', '-cert', 'cert.pem', '-respin', 'response.der')).toMatch(status);
    }
  }

  await expectEverywhere(/^cert\.pem: good/);
  expect(await ocsp('-sha256', '-serial', '0x1234', '-url', url, '-resp_text')).toMatch(
    /OCSP No Check[\s\S]*0x1234: unknown/,
  );
  const serial = (await openssl('x509', '-in', 'cert.pem', '-noout', '-serial')).stdout.trim();
  expect((await keyward.run(['cert', 'revoke', serial, '--reason', 'keyCompromise'])).code).toBe(0);
  await expectEverywhere(/^cert\.pem: revoked[\s\S]*Reason: keyCompromise/);
});
