import { X509Certificate } from 'node:crypto';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { AcmeClient } from '../support/acme-client.ts';
import { startCa, type TestCa } from '../support/ca.ts';

let ca: TestCa;
beforeAll(async () => {
  ca = await startCa();
});
afterAll(() => ca.close());

test('an order for a name, a wildcard and an address yields a certificate with exactly those', async () => {
  const client = await AcmeClient.registered(ca);
  const { pem } = await client.issue(['a.test', '*.b.test', '127.0.0.1']);
  expect(new X509Certificate(pem).subjectAltName).toBe('DNS:a.test, DNS:*.b.test, IP Address:127.0.0.1');
});
