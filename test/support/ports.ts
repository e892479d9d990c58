import { randomInt } from 'node:crypto';
import { createServer, type Server } from 'node:net';

// Below the range from which the kernel picks, so no outgoing connection or `listen(0)` can take one of these.
const FIRST_PORT = 20_000;
const PORT_COUNT = 6_000;

/**
 * A loopback port that is this process's until it exits, so a server can stop and start again on it.
 * The claim is a listener on a twin port, which parallel test files see and which even a crash releases.
 */
export async function freePort(): Promise<number> {
  const start = randomInt(PORT_COUNT);
  for (let step = 0; step < PORT_COUNT; step++) {
    const port = FIRST_PORT + ((start + step) % PORT_COUNT);
    const claim = await tryListen(port + PORT_COUNT);
    if (!claim) continue;
    claim.unref();
    const probe = await tryListen(port);
    if (!probe) continue;
    await new Promise((resolve) => probe.close(resolve));
    return port;
  }
  throw new Error(`No loopback port is free from ${FIRST_PORT} to ${FIRST_PORT + PORT_COUNT - 1}.`);
}

function tryListen(port: number): Promise<Server | undefined> {
  return new Promise((resolve) => {
    const server = createServer((socket) => socket.destroy());
    server.once('error', () => resolve(undefined));
    server.listen(port, '127.0.0.1', () => resolve(server));
  });
}
