import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import Fastify from 'fastify';
import { expect, onTestFinished, test } from 'vitest';
import { servePanel } from '../../src/admin/panel.ts';
import { clientOf, setUpCa } from './client.ts';

test("the panel's pages get its index, and only its own files are served", async () => {
  const folder = mkdtempSync(join(tmpdir(), 'keyward-panel-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  mkdirSync(join(folder, 'web/assets'), { recursive: true });
  const files = { 'web/index.html': 'index', 'web/icon.svg': 'icon', 'web/assets/app-1.js': 'app', outside: 'private' };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  const app = Fastify();
  await servePanel(app, join(folder, 'web'));
  const get = (url: string, accept = '*/*') => app.inject({ url, headers: { accept } });

  for (const page of [await get('/'), await get('/certificates/a.b?tab=history', 'text/html')])
    expect(page).toMatchObject({ body: 'index', headers: { 'cache-control': 'public, max-age=0' } });
  expect((await get('/icon.svg')).body).toBe('icon');
  expect(await get('/assets/app-1.js')).toMatchObject({
    body: 'app',
    headers: { 'cache-control': expect.stringContaining('immutable') },
  });
  for (const url of ['/assets/old.js', '/other', '/..%2foutside', '/assets/..%2f..%2foutside', '/a%00'])
    expect([400, 403, 404], url).toContain((await get(url)).statusCode);
});

test('every answer forbids inline code, other origins and framing', async () => {
  const client = clientOf(await setUpCa());
  for (const path of ['/', '/api/me', '/api/sign-in', '/api/none']) {
    const { headers } = await client.fetch(path, { headers: { accept: 'text/html' } });
    expect(headers['content-security-policy'], path).toMatch(
      /^default-src 'none';script-src 'self';style-src 'self';.*frame-ancestors 'none'$/,
    );
    expect(headers['x-content-type-options']).toBe('nosniff');
  }
  expect((await client.fetch('/api/none', { headers: { accept: 'text/html' } })).text).toContain('route_unknown');
});
