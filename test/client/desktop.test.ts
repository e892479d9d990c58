import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { until } from '../support/plugin.ts';
import { freePort } from '../support/ports.ts';
import { createClient } from './fixture.ts';

test("the browser of a login sees the user's session, and not Keyward's secrets", async () => {
  const [client, port] = [createClient(), await freePort()];
  const issuer = `http://127.0.0.1:${port}`;
  const discovery = { issuer, jwks_uri: issuer, authorization_endpoint: issuer, token_endpoint: issuer };
  const provider = createServer((_, response) => response.end(JSON.stringify(discovery)));
  onTestFinished(() => provider.close().closeAllConnections());
  await once(provider.listen(port, '127.0.0.1'), 'listening');

  const BROWSER = client.write('browser', '#!/bin/sh\nenv >partial && mv partial seen\n', 0o755);
  const login = ['--url', issuer, '--oidc-issuer', issuer, '--oidc-client-id', 'keyward'];
  client.start(['ssh', 'sign', ...login], { BROWSER, DISPLAY: ':7', KEYWARD_TOKEN: 'hunter2', PKCS11_PIN: 'hunter2' });
  const file = join(client.folder, 'seen');
  await until(() => existsSync(file));
  expect(readFileSync(file, 'utf8')).toContain('DISPLAY=:7');
  expect(readFileSync(file, 'utf8')).not.toContain('hunter2');
});
