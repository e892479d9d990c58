import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { keyPair } from '../formats/fixtures.ts';
import { installPlugin, isRunning, type PluginFault } from '../support/plugin.ts';
import { certificateFor, createClient, startServer } from './fixture.ts';

async function setUp(file = '.config/keyward/plugins/restish-card') {
  const [client, server, { privateKey, publicKey }] = [createClient(), await startServer(), keyPair('p256', 'carol')];
  const plugin = installPlugin(join(client.folder, file), privateKey, certificateFor('carol', publicKey));
  const remote = `url = "${server.url}"\nca_cert = "../../root.pem"\ntls_signer = "card"`;
  client.configure(`[remotes.work]\n${remote}\ntls_signer_params = { state = "${plugin.state}" }`);
  return { ...client, ...server, plugin };
}

describe('keyward fetch', () => {
  it('sends the method, headers and body, and prints the head when asked', async () => {
    const { run, write, requests } = await setUp();
    write('body', 'one\r\ntwo');
    const { stdout } = await run(['fetch', '--remote', 'work', '/a?b=c', '-iX', 'put', '-H', 'X-A: 1', '-d', '@body']);
    expect(stdout).toMatch(/^HTTP\/1.1 200 OK\ncontent-type: application\/json\n.*\n\n\{"identity":"carol"/s);
    expect(requests).toMatchObject([{ method: 'PUT', url: '/a?b=c', headers: { 'x-a': '1' }, body: 'one\r\ntwo' }]);
  });

  it('streams a large answer', async () => {
    const { run, url, folder } = await setUp();
    expect((await run(['fetch', `${url}/large`, '--ca-cert', 'root.pem'])).stdout).toHaveLength(3_000_000);
    await run(['fetch', `${url}/large`, '--ca-cert', 'root.pem', '-o', 'out']);
    expect(readFileSync(join(folder, 'out'))).toHaveLength(3_000_000);
  });

  it("uses no remote's identity unasked, and fails on a status only with --fail", async () => {
    const { run, url, plugin } = await setUp();
    const plain = await run(['fetch', url, '--ca-cert', 'root.pem', '--json']);
    expect([plain.code, JSON.parse(plain.stdout).status, plugin.starts()]).toEqual([0, 401, []]);
    expect(await run(['fetch', url, '--ca-cert', 'root.pem', '--fail'])).toMatchObject({ code: 1, stdout: '' });
  });

  it('checks the server whatever NODE_TLS_REJECT_UNAUTHORIZED says', async () => {
    const { run, url, requests } = await setUp();
    expect((await run(['fetch', url], { NODE_TLS_REJECT_UNAUTHORIZED: '0' })).stderr).toContain('http_failed');
    expect(requests).toEqual([]);
  });

  it.each([
    [['localhost:1'], 'give a whole URL'],
    [['--remote', 'work', '/', '-H', 'A: 1\r\nB: 2'], 'on one line'],
    [['--remote', 'work', '/', '--tls-signer-param', '123456'], 'as name=value'],
    [['--remote', 'work', '/', '-o', 'absent/out'], 'cannot write absent/out'],
  ])('refuses %j', async (args, message) => {
    expect((await (await setUp()).run(['fetch', ...args])).stderr).toContain(message);
  });
});

describe('a remote with a signer plugin', () => {
  it('serves every command, and shuts the plugin down afterwards', async () => {
    const { run, plugin } = await setUp();
    expect((await run(['remote', 'test'])).stdout).toMatch(/identity +carol/);
    expect([plugin.starts().map(isRunning), existsSync(join(plugin.state, 'shutdown'))]).toEqual([[false], true]);
  });

  it('reads a wrong PIN as a wrong PIN, without showing it', async () => {
    const { code, stderr } = await (await setUp()).run(['remote', 'test', '--tls-signer-param', 'pin=999999']);
    expect([code, stderr]).toEqual([1, expect.stringMatching(/^error \(plugin_pin_wrong\)(?!.*999999).*wrong PIN/)]);
  });

  it("keeps the plugin's error when it fails in the handshake", async () => {
    const { run, plugin } = await setUp();
    plugin.setFault('sign:error');
    expect((await run(['remote', 'test'])).stderr).toMatch(/^error \(plugin_failed\).*card was removed.*on fire/);
  });

  it.each(['keyward-card', 'plugins/keyward-card'])('does not run %s from the working folder', async (file) => {
    const { run } = await setUp(file);
    expect((await run(['remote', 'test'], { PATH: ':.' })).stderr).toContain('plugin_not_found');
  });

  it.each<[NodeJS.Signals, PluginFault]>([
    ['SIGINT', 'init:hang'],
    ['SIGINT', 'sign:hang'],
    ['SIGTERM', 'sign:hang'],
    ['SIGKILL', 'sign:hang'],
  ])('leaves no orphan on %s at %s', async (signal, fault) => {
    const { start, plugin } = await setUp();
    plugin.setFault(fault);
    const command = start(['remote', 'test']);
    await expect.poll(() => existsSync(join(plugin.state, 'faulted')), { timeout: 20_000 }).toBe(true);
    command.signal(signal);
    expect(await command.exited).toMatchObject({ code: null, stderr: '' });
    await expect.poll(() => plugin.starts().map(isRunning), { timeout: 20_000 }).toEqual([false]);
  });
});

it('keyward plugin list shows the plugin folder and the shipped plugin, with nothing on PATH', async () => {
  const { run, write } = await setUp();
  write('.config/keyward/plugins/broken', '#!/bin/sh\nexit 1', 0o755);
  const { stdout, stderr } = await run(['plugin', 'list', '--json'], { PATH: '' });
  expect(JSON.parse(stdout)).toMatchObject([{ name: 'test-signer' }, { name: 'pkcs11' }]);
  expect(stderr).toMatch(/^skipped: .*broken/);
});
