import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { chown, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import pg from 'pg';
import { findPeer, type Program, type ProgramOptions, runPeer, startProgram } from './peers.ts';
import { freePort } from './ports.ts';

export interface PostgresOptions {
  /** Accept only TLS, with a self-signed certificate for localhost and 127.0.0.1. */
  tls?: boolean;
  /** Server settings, such as `{ fsync: 'off' }`. The rest keep PostgreSQL's defaults. */
  settings?: Record<string, string>;
}

export interface Postgres {
  port: number;
  /** The postmaster's; every other process of the server is its child. */
  readonly pid: number;
  /** With `tls`, the certificate to trust. */
  certificatePath: string;
  /** Makes an empty database and returns its URL, which with `tls` asks for a verified connection. */
  createDatabase(): Promise<string>;
  /** `fast` disconnects clients and shuts down cleanly. `immediate` is a crash, from which `start` recovers. */
  stop(mode?: 'fast' | 'immediate'): Promise<void>;
  /** Starts again, on the same port and with the same data. */
  start(): Promise<void>;
  /** Stops the server and removes its data. */
  close(): Promise<void>;
}

const USER = 'keyward';
const STOP_SIGNALS = { fast: 'SIGINT', immediate: 'SIGQUIT' } as const;

export async function startPostgres({ tls = false, settings = {} }: PostgresOptions = {}): Promise<Postgres> {
  const folder = await mkdtemp(join(tmpdir(), 'keyward-postgres-'));
  const owner = { cwd: folder, user: unprivilegedUser() };
  if (owner.user) await chown(folder, owner.user.uid, owner.user.gid);
  const port = await freePort();
  const password = randomBytes(16).toString('hex');
  const certificatePath = join(folder, 'data/server.crt');
  await createCluster(owner, password, tls);

  const query = tls ? `?sslmode=verify-full&sslrootcert=${encodeURIComponent(certificatePath)}` : '';
  const urlOf = (database: string) => `postgres://${USER}:${password}@127.0.0.1:${port}/${database}${query}`;
  const flags = Object.entries({
    listen_addresses: '127.0.0.1',
    port,
    unix_socket_directories: '',
    ssl: tls,
    ...settings,
  });

  async function launch(): Promise<Program> {
    const args = ['-D', 'data', ...flags.map(([name, value]) => `--${name}=${value}`)];
    const program = startProgram(findPeer('postgres'), args, owner);
    await program.waitFor('it was ready', ({ stderr }) => stderr.includes('ready to accept connections'));
    return program;
  }

  let server = await launch();
  let databases = 0;
  return {
    port,
    certificatePath,
    get pid() {
      return server.pid;
    },
    async createDatabase() {
      const name = `keyward_${++databases}`;
      const client = new pg.Client(urlOf('postgres'));
      await client.connect();
      await client.query(`create database ${name}`).finally(() => client.end());
      return urlOf(name);
    },
    async stop(mode = 'fast') {
      await server.stop(STOP_SIGNALS[mode]);
    },
    async start() {
      server = await launch();
    },
    async close() {
      await server.stop(STOP_SIGNALS.immediate);
      await rm(folder, { recursive: true, force: true });
    },
  };
}

/** PostgreSQL refuses to run as root. */
function unprivilegedUser(): ProgramOptions['user'] {
  if (process.getuid?.() !== 0) return undefined;
  const id = (flag: string) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }));
  return { uid: id('-u'), gid: id('-g') };
}

async function createCluster(owner: ProgramOptions & { cwd: string }, password: string, tls: boolean): Promise<void> {
  await writeFile(join(owner.cwd, 'password'), password);
  const initdb = `--pgdata data --username ${USER} --pwfile password --auth scram-sha-256 --encoding UTF8 --locale C --no-sync`;
  await runPeer('initdb', initdb.split(' '), owner);
  await writeFile(
    join(owner.cwd, 'data/pg_hba.conf'),
    `${tls ? 'hostssl' : 'host'} all all 127.0.0.1/32 scram-sha-256\n`,
  );
  if (!tls) return;
  const request = [
    'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout data/server.key -out data/server.crt',
    '-subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1',
  ];
  await runPeer('openssl', request.join(' ').split(' '), owner);
}
