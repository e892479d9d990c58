import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { runPeer } from '../support/peers.ts';
import { HOLDING, operatorOf } from './cmp-operator.ts';
import { type Deployment, startDeployment } from './deployment.ts';
import { expectTrusted, readIssued } from './relying-party.ts';

let deployment: Deployment;
beforeAll(async () => {
  deployment = await startDeployment(HOLDING);
  return deployment.close;
});

function certbot(folder: string, name: string) {
  const { keyward, httpPort } = deployment;
  const args = [
    ...['certonly', '--cert-name', 'site', '-d', name, '--server', keyward.directoryUrl],
    ...['--config-dir', folder, '--work-dir', 'work', '--logs-dir', 'logs'],
    ...['--non-interactive', '--agree-tos', '--register-unsafely-without-email'],
    ...['--standalone', '--http-01-address', '127.0.0.1', '--http-01-port', `${httpPort}`],
  ];
  return runPeer('certbot', args, { cwd: folder, env: { HOME: folder, REQUESTS_CA_BUNDLE: keyward.rootPath } });
}

test('certbot waits for an approval, and gets its certificate', async () => {
  const folder = await deployment.newFolder();
  await Promise.all([
    certbot(folder, 'yes.held.test'),
    operatorOf(deployment.keyward).decide('yes.held.test', 'approve'),
  ]);
  await expectTrusted(deployment, await readIssued(join(folder, 'live/site/fullchain.pem')));
});

test("certbot hears an operator's reason for a rejection", async () => {
  const folder = await deployment.newFolder();
  await Promise.all([
    expect(certbot(folder, 'no.held.test')).rejects.toThrow(),
    operatorOf(deployment.keyward).decide('no.held.test', 'reject', '--reason', 'not our site'),
  ]);
  expect(await readFile(join(folder, 'logs/letsencrypt.log'), 'utf8')).toContain(
    'an operator rejected it: not our site',
  );
});
