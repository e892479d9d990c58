import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { createKeyward, KEYWARD_COMMAND } from '../support/keyward-process.ts';
import { findPeer, startProgram } from '../support/peers.ts';
import { freePort } from '../support/ports.ts';

const [start, issue, acme] = [...readFileSync('README.md', 'utf8').matchAll(/^```sh\n([\s\S]*?)^```/gm)].map(
  ([, block]) => block ?? '',
);

test("the README's first screen gets a certificate from the command and one from certbot", async () => {
  expect(start).toBe('npm ci && npm start\n');
  expect(JSON.parse(readFileSync('package.json', 'utf8')).scripts.start).toBe('node dist/keyward.cjs serve');
  findPeer('certbot');
  const port = await freePort();
  const keyward = await createKeyward({ KEYWARD_VALIDATION__HTTP_PORT: `${port}` });
  onTestFinished(keyward.close);
  await keyward.serve();

  // Only the ports and the path of the command differ from the page.
  const script = `${issue}${acme}`
    .replaceAll('npx keyward', `'${process.execPath}' '${KEYWARD_COMMAND}'`)
    .replace('https://localhost:8443', keyward.url)
    .replace('--standalone', `--standalone --http-01-address 127.0.0.1 --http-01-port ${port}`);
  const { code, stdout, stderr } = await startProgram('bash', ['-ec', script], {
    cwd: keyward.folder,
    env: keyward.env,
  }).exited;
  expect(code, stderr).toBe(0);
  expect(stdout).toContain('app.internal.crt: OK');
  expect((await keyward.run(['cert', 'list', '--name', 'app.localhost'])).stdout).toMatch(
    /valid .* acme +app\.localhost/,
  );
});
