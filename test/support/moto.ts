import { awsEnvironment } from './kms-server.ts';
import { findPeer, startProgram } from './peers.ts';
import { freePort } from './ports.ts';

export interface Moto {
  url: string;
  /** What points every AWS client at this server. */
  env: Record<string, string>;
  stop(): Promise<unknown>;
}

export async function startMoto(): Promise<Moto> {
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const program = startProgram(findPeer('moto_server'), ['--host', '127.0.0.1', '--port', String(port)]);
  await program.waitFor('it listened', ({ stderr }) => stderr.includes(`Running on ${url}`));
  return { url, env: { ...awsEnvironment(url), AWS_ENDPOINT_URL: url }, stop: () => program.stop() };
}
