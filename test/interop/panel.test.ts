// One CA and one admin's browser, in the order of a working day: later tests look at what earlier ones made.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Browser, Page } from 'playwright-core';
import { afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import * as z from 'zod';
import { CSRF_HEADER, DEFAULT_PAGE_SIZE, type Role, routes } from '../../src/admin/contract/index.ts';
import { createCsr } from '../../src/formats/csr.ts';
import { generateKey } from '../../src/formats/keys.ts';
import { parseName } from '../../src/formats/names.ts';
import { toPem } from '../../src/formats/pem.ts';
import { accessibilityViolations, DESKTOP, openPage, overflowOf, PHONE, startBrowser } from '../support/browser.ts';
import { send } from '../support/https.ts';
import { opensslCmp } from '../support/openssl-cmp.ts';
import { runPeer } from '../support/peers.ts';
import { type Deployment, startDeployment } from './deployment.ts';
import {
  button,
  codeBlock,
  field,
  heading,
  invite,
  type Operator,
  PASSWORD,
  printed,
  settled,
  setUp,
  signIn,
} from './panel-operator.ts';
import { expectRevoked, expectTrusted, type Issued, parseIssued, readIssued } from './relying-party.ts';

const MARKUP = '<img src=x onerror=alert(1)>';

let deployment: Deployment;
let browser: Browser;
let page: Page;
let faults: string[];
let admin: Operator;
let fromCertbot: Issued;

const newPage = () =>
  openPage(browser, { baseURL: deployment.keyward.adminUrl, permissions: ['clipboard-read', 'clipboard-write'] });
const dialog = () => page.getByRole('dialog');
const link = (name: string) => page.getByRole('link', { name, exact: true });
const rows = () => page.locator('main tbody tr');
const focused = () => page.locator(':focus').innerText();
const eventually = <T>(read: () => T) => expect.poll(read, { timeout: 30_000 });

beforeAll(async () => {
  [deployment, browser] = await Promise.all([
    startDeployment({
      KEYWARD_PROFILES__DEFAULT__APPROVAL: '["*.plant.test"]',
      KEYWARD_PROFILES__DEFAULT__CMP__CHECK_AFTER: '1s',
    }),
    startBrowser(),
  ]);
  ({ page, faults } = await newPage());
  admin = await setUp(page, await invite(deployment.keyward, 'first', 'admin'));
  return () => Promise.all([browser.close(), deployment.close()]);
});

afterEach(() => expect(faults.splice(0)).toEqual([]));

async function visit(path: string): Promise<void> {
  await page.goto(path);
  await settled(page);
}

/** Adds an operator through the panel, and signs them in, in a browser of their own. */
async function colleague(name: string, role: Role) {
  await visit('/operators');
  await button(page, 'Add operator').click();
  await field(dialog(), 'Name').fill(name);
  await dialog()
    .getByRole('radio', { name: new RegExp(`^${role}`, 'i') })
    .check();
  await button(dialog(), 'Add operator').click();
  const theirs = await newPage();
  onTestFinished(async () => {
    await theirs.page.context().close();
    expect(theirs.faults).toEqual([]);
  });
  return { page: theirs.page, ...(await setUp(theirs.page, await codeBlock(page, 'Set-up link'))) };
}

/** Starts `openssl cmp` for a name that needs approval. `finished` resolves once someone has decided. */
async function waitingDevice(name: string, unit = 'Pumps') {
  const { keyward } = deployment;
  const { id, secret } = await printed(
    keyward,
    z.object({ id: z.string(), secret: z.string() }),
    ...['credential', 'create', '--kind', 'cmp', '--name', name, '--subject', 'CN=*,OU=*'],
  );
  const openssl = opensslCmp('3.0');
  const finished = openssl.run(`${keyward.plainUrl}/.well-known/cmp`, {
    ...{ cmd: 'ir', ref: id, secret: `pass:${secret}`, newkey: openssl.keyFile(generateKey('p256')) },
    ...{ subject: `/OU=${unit}/CN=${name}`, certout: 'device.crt' },
  });
  const waiting = z.array(z.object({ id: z.string(), names: z.array(z.string()) }));
  const find = async () =>
    (await printed(keyward, waiting, 'request', 'list')).find(({ names }) => names.includes(name));
  await eventually(find).toBeDefined();
  return { finished, certificate: () => parseIssued(openssl.read('device.crt').toString()) };
}

async function issue(name: string): Promise<void> {
  await visit('/certificates');
  await button(page, 'Issue from a CSR').click();
  await field(dialog(), 'CSR').fill(toPem('CERTIFICATE REQUEST', createCsr(generateKey('p256'), [parseName(name)])));
  await button(dialog(), 'Issue certificate').click();
}

describe('signing in', () => {
  test('takes a password and a TOTP code, and ends at the address that was asked for', async () => {
    await button(page, 'Sign out').click();
    await heading(page, 'Sign in').waitFor();
    await visit('/audit?event=ca_created');
    await signIn(page, admin.name, 'not a code');
    await page.getByRole('alert').waitFor();
    expect(await accessibilityViolations(page)).toEqual([]);

    // Setting up used this period's code, and the next one's is accepted early.
    await field(page, 'Code').fill(admin.totp.generate({ timestamp: Date.now() + 30_000 }));
    await button(page, 'Sign in').click();
    await heading(page, 'Audit trail').waitFor();
    await eventually(() => rows().first().innerText()).toContain('CA created');
  });

  test('returns to the same page after a session has ended, here with a recovery code', async () => {
    await visit('/certificates');
    await deployment.keyward.run(['operator', 'sign-out', admin.name]);
    await field(page, 'Status').selectOption('revoked');
    await page.getByText('Your session has ended').waitFor();
    await signIn(page, admin.name, admin.recoveryCodes[0] ?? '');
    await heading(page, 'Certificates').waitFor();
    expect(await field(page, 'Status').inputValue()).toBe('revoked');
  });

  test('keeps the session when the current password is mistyped', async () => {
    await visit('/me');
    await button(page, 'Renew recovery codes').click();
    await field(dialog(), 'Current password').fill('not the password');
    await button(dialog(), 'Renew codes').click();
    await dialog().getByRole('alert').waitFor();
    await field(dialog(), 'Current password').fill(PASSWORD);
    await button(dialog(), 'Renew codes').click();
    expect((await codeBlock(page, 'Recovery codes')).split('\n')).toHaveLength(10);
  });
});

describe('daily work', () => {
  test('mints an EAB credential, shown once, whose command certbot runs', async () => {
    await visit('/credentials');
    await button(page, 'New credential').click();
    await field(dialog(), 'Name').fill('web servers');
    await field(dialog(), 'Allowed names').fill('*.web.test');
    await button(dialog(), 'Create credential').click();
    const secret = await codeBlock(page, 'HMAC key');
    await button(dialog(), 'Copy: Command for the client').click();
    await dialog().getByText('Copied', { exact: true }).waitFor();
    const [program, ...command] = z
      .string()
      .parse(await page.evaluate('navigator.clipboard.readText()'))
      .split(' ');
    expect(program).toBe('certbot');
    expect(await accessibilityViolations(page)).toEqual([]);
    await button(dialog(), 'Done').click();
    await link('web servers').waitFor();
    expect(await page.content()).not.toContain(secret);

    const { keyward, httpPort } = deployment;
    const folder = await deployment.newFolder();
    const own = ['--config-dir', folder, '--work-dir', 'work', '--logs-dir', 'logs', '--no-directory-hooks', '-n'];
    const certbot = (...args: string[]) =>
      runPeer('certbot', [...args, ...own], {
        cwd: folder,
        env: { HOME: folder, REQUESTS_CA_BUNDLE: keyward.rootPath },
      });
    const order = (name: string, ...how: string[]) =>
      certbot('certonly', '--server', keyward.directoryUrl, '-d', name, ...how);
    await certbot(...command, '--agree-tos', '--email', 'web@example.test', '--no-eff-email');
    await order('shop.web.test', '--standalone', '--http-01-address', '127.0.0.1', '--http-01-port', `${httpPort}`);
    fromCertbot = await readIssued(join(folder, 'live/shop.web.test/fullchain.pem'));
    await expectTrusted(deployment, fromCertbot);
    await expect(order('down.web.test', '--webroot', '-w', folder)).rejects.toThrow();

    await link('web servers').click();
    await link('web@example.test').click();
    await page.getByText('http-01 failed for down.web.test').waitFor();
    await link('See the certificate').click();
    await heading(page, 'shop.web.test').waitFor();
  });

  test('approves a waiting `openssl cmp` request by the digest of what it shows, with markup as text', async () => {
    const device = await waitingDevice('pump-1.plant.test', MARKUP);
    const listed = page.waitForResponse(/\/api\/requests$/).then((response) => response.json());
    await visit('/approvals');
    const [request] = routes.listRequests.reply.parse(await listed).items;
    await button(page, 'Approve pump-1.plant.test').click();
    const shown = await dialog().innerText();
    expect(shown).toContain(request?.key_fingerprint);
    expect(shown).toMatch(/<img src.{1,2}x onerror/);
    expect(await page.locator('main img, dialog img').count()).toBe(0);
    expect(await accessibilityViolations(page)).toEqual([]);

    const sent = page.waitForRequest(/\/approve$/);
    await button(dialog(), 'Approve and sign').click();
    expect((await sent).postDataJSON()).toEqual({ digest: request?.digest });
    await page.getByText('Nothing is waiting').waitFor();
    const { ok, output } = await device.finished;
    expect(ok, output).toBe(true);
    expect(device.certificate().names).toEqual(['DNS:pump-1.plant.test']);
  });

  test('finds a certificate, downloads it, and revokes it, after which it is on the CRL', async () => {
    await visit('/');
    await field(page, 'Find a certificate').fill(fromCertbot.leaf.fingerprint256);
    await page.keyboard.press('Enter');
    await link('shop.web.test').click();
    await heading(page, 'shop.web.test').waitFor();
    const [download] = await Promise.all([page.waitForEvent('download'), link('Download').click()]);
    expect(parseIssued(await readFile(await download.path(), 'utf8')).leaf.raw).toEqual(fromCertbot.leaf.raw);

    await button(page, 'Revoke').click();
    await field(dialog(), 'Reason').selectOption('Superseded');
    await button(dialog(), 'Revoke certificate').click();
    await page.getByRole('row', { name: /Certificate revoked.*operator:first/ }).waitFor();
    expect(await button(page, 'Revoke').count()).toBe(0);
    await expectRevoked(deployment, fromCertbot, 'Superseded');
  });

  test('issues from a CSR, says why policy refuses one, and revokes a selection', async () => {
    await issue('elsewhere.example');
    expect(await dialog().getByRole('alert').innerText()).toContain('elsewhere.example');
    for (const name of ['a.batch.test', 'b.batch.test', 'kept.test']) {
      await issue(name);
      await heading(page, name).waitFor();
    }
    await visit('/certificates?search=batch.test');
    await field(page, 'Select all on this page').check();
    await button(page, 'Revoke selected').click();
    await button(dialog(), 'Revoke 2 certificates').click();
    await page.getByText('Revoked 2 certificates.').waitFor();
    const listing = z.array(z.object({ names: z.array(z.string()) }));
    const revoked = await printed(deployment.keyward, listing, 'cert', 'list', '--status', 'revoked');
    expect(revoked.flatMap(({ names }) => names).sort()).toEqual(['a.batch.test', 'b.batch.test', 'shop.web.test']);
  });

  test('keeps filters in the URL, through a reload, an export and the back button', async () => {
    await visit('/certificates');
    await field(page, 'Status').selectOption('revoked');
    await field(page, 'Search').fill('batch.test');
    await page.waitForURL('**/certificates?status=revoked&search=batch.test');
    await page.reload();
    await eventually(() => rows().count()).toBe(2);
    const [download] = await Promise.all([page.waitForEvent('download'), link('Export as JSON').click()]);
    expect(JSON.parse(await readFile(await download.path(), 'utf8'))).toHaveLength(2);
    await page.goBack();
    await eventually(() => rows().count()).toBe(3);
    expect(await field(page, 'Search').inputValue()).toBe('');
  });
});

describe('looking after access', () => {
  test('makes an API token that works until it is revoked', async () => {
    await visit('/me');
    await button(page, 'New token').click();
    await field(dialog(), 'Name').fill('dashboards');
    await button(dialog(), 'Create token').click();
    const headers = { authorization: `Bearer ${await codeBlock(page, 'Token')}` };
    const ca = await readFile(deployment.keyward.rootPath);
    const status = async () => (await send(`${deployment.keyward.adminUrl}/api/me`, { ca, headers })).status;
    expect(await status()).toBe(200);
    await button(dialog(), 'Done').click();
    await button(page, 'Revoke dashboards').click();
    await button(dialog(), 'Revoke token').click();
    await page.getByText('Revoked the token dashboards.').waitFor();
    expect(await status()).toBe(401);
  });

  test('turns the pages of a long list, forwards and back', async () => {
    const { csrf_token } = routes.me.reply.parse(await (await page.request.get('/api/me')).json());
    const create = (_: unknown, index: number) =>
      page.request.post('/api/credentials', {
        headers: { [CSRF_HEADER]: csrf_token ?? '' },
        data: { kind: 'eab', name: `spare ${index}` },
        failOnStatusCode: true,
      });
    await Promise.all(Array.from({ length: DEFAULT_PAGE_SIZE }, create));
    await visit('/credentials');
    await button(page, 'Next').click();
    // The two that earlier tests made pushed two spares over.
    await eventually(() => rows().count()).toBe(2);
    await button(page, 'Previous').click();
    await link('web servers').waitFor();
    expect(await rows().count()).toBe(DEFAULT_PAGE_SIZE);
  });
});

describe('every page', () => {
  test('works by keyboard: a skip link, and dialogs that take the focus and give it back', async () => {
    await visit('/credentials');
    await page.keyboard.press('Tab');
    expect(await focused()).toBe('Skip to content');
    await page.keyboard.press('Enter');
    await page.keyboard.press('Tab');
    expect(await focused()).toBe('New credential');
    await page.keyboard.press('Enter');
    await dialog().locator(':focus').waitFor();
    expect(await accessibilityViolations(page)).toEqual([]);
    await page.keyboard.press('Escape');
    await dialog().waitFor({ state: 'detached' });
    expect(await focused()).toBe('New credential');
  });

  test('shows markup and direction overrides in a subject or a principal as text', async () => {
    // Policy refuses such principals, so they are put in on the way to the browser.
    await page.route('**/api/certificates/*', async (route) => {
      const response = await route.fetch();
      const names = [MARKUP, 'toor\u202e'];
      await route.fulfill({
        response,
        json: { ...(await response.json()), protocol: 'ssh', names, subject: 'CN=\u2067a' },
      });
    });
    onTestFinished(() => page.unrouteAll());
    await visit('/certificates');
    await link('kept.test').click();
    await heading(page, MARKUP).waitFor();
    const text = await page.locator('main').innerText();
    expect(text).toContain('toor\\u{202e}');
    expect(text).toContain('CN=\\u{2067}a');
    expect(await page.locator('main img').count()).toBe(0);
  });

  test('says when the server cannot answer, and recovers', async () => {
    await page.route('**/api/credentials', (route) => route.fulfill({ body: 'a page from a proxy' }), { times: 1 });
    await visit('/credentials');
    await button(page.getByRole('alert'), 'Try again').click();
    await link('web servers').waitFor();
  });

  test('offers each role only what it may do', async () => {
    const device = await waitingDevice('pump-2.plant.test');
    const theirs = (await colleague('watcher', 'viewer')).page;
    for (const path of [
      '/approvals',
      '/credentials',
      '/certificates',
      `/certificates/${fromCertbot.leaf.serialNumber}`,
    ]) {
      await theirs.goto(path);
      await settled(theirs);
      const offers = theirs.locator('main button.button, main [type=checkbox]').filter({ hasNotText: 'Next' });
      expect(await offers.count(), path).toBe(0);
    }
    expect(await theirs.getByRole('link', { name: 'Operators' }).count()).toBe(0);
    await theirs.goto('/operators');
    await theirs.getByText('This page needs the admin role').waitFor();

    await visit('/operators/watcher');
    await button(page, 'Edit').click();
    await dialog()
      .getByRole('radio', { name: /^Approver/ })
      .check();
    await button(dialog(), 'Save').click();
    await page.getByText('Saved watcher.').waitFor();
    await theirs.goto('/approvals');
    await button(theirs, 'Reject pump-2.plant.test').click();
    await field(theirs, 'Reason').fill('not one of ours');
    await button(theirs, 'Reject request').click();
    expect(await device.finished).toEqual({ ok: false, output: expect.stringContaining('not one of ours') });
  });

  test('satisfies axe in both themes, and fits a phone', async () => {
    await waitingDevice('pump-3.plant.test');
    async function check() {
      await settled(page);
      expect.soft(await accessibilityViolations(page), page.url()).toEqual([]);
      await page.setViewportSize(PHONE);
      expect.soft(await overflowOf(page), page.url()).toBe(0);
      await page.setViewportSize(DESKTOP);
    }
    const details: Record<string, string> = {
      '/': 'pump-3.plant.test',
      '/certificates': 'shop.web.test',
      '/accounts': 'web@example.test',
      '/operators': 'first',
    };
    await visit('/nowhere');
    await check();
    const entries = await page.getByRole('banner').locator('a.nav-item').all();
    expect(entries).toHaveLength(11);
    for (const entry of entries) {
      await entry.click();
      await check();
      const detail = details[new URL(page.url()).pathname];
      if (detail === undefined) continue;
      await link(detail).click();
      await check();
    }
    await page.goto(await invite(deployment.keyward, 'newcomer', 'viewer'));
    await field(page, 'Code').waitFor();
    await check();
  });
});
