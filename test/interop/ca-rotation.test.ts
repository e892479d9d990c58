import { appendFileSync, renameSync } from 'node:fs';
import { expect, test } from 'vitest';
import { AcmeClient } from '../support/acme-client.ts';
import { startHttp01Server } from '../support/challenge-servers.ts';
import { startDnsServer } from '../support/dns-server.ts';
import { type Send, send } from '../support/https.ts';
import { newOperator, type Operator, patiently } from './ca-operator.ts';

const idOf = async (ca: Operator, status: string) =>
  (await ca.authorities()).find((authority) => authority.status === status)?.id ?? '';

test('a rotation under load fails no order, and the old CA answers until the root revokes it', async (context) => {
  const [dns, http01] = await Promise.all([startDnsServer(), startHttp01Server()]);
  context.onTestFinished(async () => void (await Promise.all([dns.close(), http01.close()])));
  const ca = await newOperator({
    KEYWARD_VALIDATION__RESOLVERS: dns.address,
    KEYWARD_VALIDATION__HTTP_PORT: `${http01.port}`,
  });
  await ca.serve(['--role', 'worker']);
  await ca.serve(['--role', 'acme']);
  const old = await idOf(ca, 'active');
  const before = await ca.issue('before.test');
  expect(await ca.refused('ca', 'revoke', old)).toContain('still signs');

  const request: Send = (url, options) => send(url, { ca: ca.read('data/ca/root.pem'), ...options });
  const clients = await Promise.all([1, 2, 3].map(() => AcmeClient.registered({ url: ca.url, request, http01 })));
  let rotated = false;
  const load = clients.map(async (client, index) => {
    for (let order = 0; !rotated; order++) await client.issue([`n${order}.c${index}.test`]);
    ca.write(`load-${index}.crt`, (await client.issue([`last.c${index}.test`])).pem);
  });
  const rotation = ca.ok('ca', 'rotate', '--key-type', 'p384').finally(() => (rotated = true));
  expect((await Promise.all([rotation, ...load]))[0]).toContain('has taken it up');
  expect(await idOf(ca, 'retired')).toBe(old);
  const after = await ca.issue('after.test');
  expect(await ca.openssl(`x509 -in ${after} -noout -text`)).toContain('ecdsa-with-SHA384');
  for (const file of [before, after, 'load-0.crt']) await expect.poll(() => ca.verify(file), patiently).toBe('OK');
  expect([await ca.ocsp(before), await ca.ocsp(after)]).toEqual(['good', 'good']);
  expect(await ca.ok('ca', 'prune')).toContain('still needed');

  await ca.ok('cert', 'revoke', (await ca.openssl(`x509 -in ${before} -noout -serial`)).trim());
  await expect.poll(() => ca.verify(before), patiently).toBe('0 depth lookup: certificate revoked');
  expect(await ca.ocsp(before)).toBe('revoked');
});

test('a root rolls over with an overlap, and what was revoked under the old one can be pruned', async () => {
  const ca = await newOperator();
  await ca.serve();
  const [oldRoot, old] = [await idOf(ca, 'root'), await idOf(ca, 'active')];
  const before = await ca.issue('before.test');
  const roots = async () => (await (await fetch(`${ca.plainUrl}/roots.pem`)).text()).match(/BEGIN/g)?.length;

  await ca.ok('ca', 'rollover');
  await expect.poll(roots, patiently).toBe(2);
  expect(await ca.ok('ca', 'prune')).toContain('still needed');
  renameSync(ca.path('data/keys/ca/root.key'), ca.path('offline 100%.key'));
  expect(await ca.refused('ca', 'rotate')).toContain('--root-key');
  await ca.ok('ca', 'rotate', '--root-key', 'offline 100%.key');
  const after = await ca.issue('after.test');
  for (const file of [before, after]) await expect.poll(() => ca.verify(file), patiently).toBe('OK');

  await ca.ok('ca', 'revoke', old, '--reason', 'cACompromise');
  await expect.poll(() => ca.verify(before), patiently).toBe('1 depth lookup: certificate revoked');
  expect(JSON.parse(await ca.ok('ca', 'prune', '--json'))).toEqual({ pruned: [old, oldRoot] });
  await expect.poll(roots, patiently).toBe(1);
  expect(await ca.verify(after)).toBe('OK');
  const health = () => send(`${ca.url}/healthz`, { ca: ca.read('roots.pem') }).then(({ status }) => status, String);
  await expect.poll(health, patiently).toBe(200);
});

test('constraints outlast a wider policy and a rotation, and a second issuer has its own', async () => {
  const ca = await newOperator();
  await ca.ok('init', '--constrain', '--allow', '*.corp.test');
  ca.write('keyward.toml', ca.read('keyward.toml').replace('["*.corp.test"]', '["*.test"]'));
  const server = await ca.serve();
  await ca.ok('ca', 'rotate');
  expect(await ca.refused('cert', 'issue', 'other.test')).toContain('name constraints do not permit "other.test"');
  const inside = await ca.issue('db.corp.test');
  await expect.poll(() => ca.verify(inside), patiently).toBe('OK');
  expect(await ca.ocsp(inside)).toBe('good');

  expect(await ca.refused('ca', 'create', 'lab')).toContain('[issuers.lab]');
  appendFileSync(ca.path('keyward.toml'), '[issuers.lab]\n[profiles.lab]\nissuer = "lab"\nallow = ["10.0.0.0/8"]\n');
  await ca.ok('ca', 'create', 'lab', '--constrain', '--key-type', 'ed25519');
  server.signal('SIGHUP');
  await server.waitForEvent('reload_applied');
  const address = await ca.issue('10.1.2.3', '--profile', 'lab');
  await expect.poll(() => ca.verify(address), patiently).toBe('OK');
  expect(await ca.authorities()).toContainEqual(expect.objectContaining({ permitted_names: ['10.0.0.0/8'] }));
});
