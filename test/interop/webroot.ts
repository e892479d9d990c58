import { readFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { listen } from '../support/challenge-servers.ts';
import type { Deployment } from './deployment.ts';

/** For clients that have no web server: until the test ends, a file in the returned folder answers an http-01 token. */
export async function serveWebroot(deployment: Deployment): Promise<string> {
  const folder = await deployment.newFolder();
  const server = createServer((request, response) => {
    const [, token = ''] = /^\/\.well-known\/acme-challenge\/([\w-]+)$/.exec(request.url ?? '') ?? [];
    readFile(join(folder, token)).then(
      (answer) => response.end(answer),
      () => response.writeHead(404).end(),
    );
  });
  const { close } = await listen(server, { port: deployment.httpPort });
  onTestFinished(close);
  return folder;
}
