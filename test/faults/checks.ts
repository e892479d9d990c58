// Holds what the clients were told against what an operator and a relying party find afterwards.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import { parseCrl } from '../../src/formats/crl.ts';
import { readDer } from '../../src/formats/pem.ts';
import { certificateLine } from '../../src/formats/ssh-certificate.ts';
import { isSignedBy, parseCertificate } from '../../src/formats/x509.ts';
import type { Store } from '../../src/store/store.ts';
import { findPeer, startProgram } from '../support/peers.ts';
import type { Deployment } from './deployment.ts';
import type { Receipt } from './journal.ts';
import { until } from './patience.ts';

const inventorySchema = z.array(z.object({ serial: z.string(), protocol: z.string(), names: z.array(z.string()) }));
const trailSchema = z.array(
  z.object({
    event: z.string(),
    serial: z.string().nullable(),
    detail: z.object({ request: z.string().optional(), key: z.unknown().optional(), protocol: z.string().optional() }),
  }),
);
const verdictSchema = z.object({ intact: z.boolean(), unchained: z.number(), findings: z.array(z.unknown()) });
const bytesSchema = z.array(z.object({ serial: z.string(), der: z.instanceof(Buffer) }));
const idsSchema = z.array(z.object({ id: z.string() }));

const rowsSchema = z.array(z.record(z.string(), z.unknown()));

const listTables = {
  sqlite: "select name from sqlite_master where type = 'table'",
  postgres: 'select tablename as name from pg_tables where schemaname = current_schema()',
};

const jobsSchema = z.array(z.looseObject({ kind: z.string(), status: z.string() }));

async function query<T>({ run }: Deployment, schema: z.ZodType<T>, ...args: string[]): Promise<T> {
  const { stdout, stderr } = await run([...args, '--json']);
  if (stdout === '') throw new Error(`keyward ${args.join(' ')} failed: ${stderr}`);
  return schema.parse(JSON.parse(stdout));
}

/** A validation that ran out of attempts stays listed. It is not stuck if a client was told to place a new order. */
async function stuckJobs(deployment: Deployment) {
  const jobs = await query(deployment, jobsSchema, 'job', 'list');
  const givenUp = jobs.filter(({ kind, status }) => kind === 'validate' && status === 'failed');
  const told = givenUp.slice(0, deployment.journal.total('validations given up'));
  return jobs.filter((job) => !told.includes(job));
}

/** Waits a while for the workers to finish, and leaves it to `findFaults` to say what they did not. */
export async function settle(deployment: Deployment): Promise<void> {
  const isEmpty = async () => (await stuckJobs(deployment)).length === 0;
  await until('the queue is empty', isEmpty).catch(() => {});
}

/** Everywhere that a secret could have been left, as `Secrets.search` takes it. */
export async function placesToSearch({ journal, services }: Deployment, store: Store) {
  const select = async (text: string) => rowsSchema.parse(await store.select({ text, values: [] }));
  const places: Record<string, string[]> = {
    ...journal.said,
    logs: [...journal.said.logs, ...services.map((each) => each.log())],
  };
  for (const { name } of await select(listTables[store.dialect])) {
    const values = (await select(`select * from "${name}"`)).flatMap(Object.values);
    places[`table ${name}`] = values.map((value) =>
      Buffer.isBuffer(value) ? value.toString('latin1') : String(value),
    );
  }
  return places;
}

/** What each check found wrong. The workers must have stopped, and the `ssh` front must be serving. */
export async function findFaults(deployment: Deployment, store: Store) {
  const { received, revoked, improper, said } = deployment.journal;
  const select = (text: string) => store.select({ text, values: [] });
  const [inventory, trail, jobs, verdict, verdictWithCheckpoint, published] = await Promise.all([
    query(deployment, inventorySchema, 'cert', 'list'),
    query(deployment, trailSchema, 'audit', 'list'),
    stuckJobs(deployment),
    query(deployment, verdictSchema, 'audit', 'verify'),
    query(deployment, verdictSchema, 'audit', 'verify', '--checkpoint', lastCheckpoint(said.logs)),
    Promise.all([serialsInCrl(deployment), serialsInKrl(deployment)]),
  ]);
  const stored = new Map(
    bytesSchema.parse(await select('select serial, der from certificates')).map((row) => [row.serial, row.der]),
  );
  const unfinished = await select(
    "select id from requests where status = 'pending' union select id from authorizations where status = 'processing'",
  );
  const issuances = trail.filter(({ event }) => event === 'certificate_issued');
  const revocations = trail.filter(({ event }) => event === 'certificate_revoked');
  const ofClients = issuances.filter(({ detail }) => detail.protocol !== 'service');
  const faultsOf = ({ intact, unchained, findings }: typeof verdict) =>
    intact && unchained === 0 ? [] : [JSON.stringify({ unchained, findings })];

  return {
    notInInventory: [
      ...missing(received, inventory),
      ...received.filter(({ serial, der }) => stored.get(serial)?.equals(der) === false).map(({ serial }) => serial),
    ],
    notAudited: [...missing([...received, ...inventory], issuances), ...missing(revoked, revocations)],
    issuedTwice: [
      ...repeated(issuances.map(({ detail }) => detail.request)),
      ...repeated(ofClients.map(({ detail }) => detail.key)),
      ...repeated(inventory.flatMap(({ names }) => names.filter((name) => name.endsWith('.test')))),
    ],
    notPublished: missing(revoked, published.flat()),
    chain: faultsOf(verdict),
    chainWithCheckpoint: faultsOf(verdictWithCheckpoint),
    stuck: [...jobs.map((job) => JSON.stringify(job)), ...idsSchema.parse(unfinished).map(({ id }) => id)],
    // An unforeseen error is logged with its stack, which says what was behind a 500 or a systemFailure.
    improper: [...new Set(improper), ...said.logs.flatMap((log) => log.match(/^.*"stack":.*$/gm) ?? [])],
  };
}

type Serials = { serial: string | null }[];

function missing(wanted: Serials, found: Serials): string[] {
  const serials = new Set(found.map(({ serial }) => serial));
  return [...new Set(wanted.flatMap(({ serial }) => (serials.has(serial) ? [] : [String(serial)])))];
}

function repeated(values: unknown[]): string[] {
  const seen = new Set();
  return values.filter((value) => seen.size === seen.add(value).size).map(String);
}

/** Workers take turns, so the newest is the one with the highest number in any of their logs. */
function lastCheckpoint(logs: string[]): string {
  const logged = logs.flatMap((log) => log.match(/(?<="checkpoint":")[^"]+/g) ?? []);
  const newest = logged.sort(new Intl.Collator('en', { numeric: true }).compare).at(-1);
  if (!newest) throw new Error('No worker logged a checkpoint.');
  return newest;
}

async function download({ ssh }: Deployment, address = ''): Promise<Buffer> {
  const response = await ssh.attempt(ssh.url + new URL(address, ssh.url).pathname);
  if (response?.status !== 200) throw new Error(`${address} was not served: ${response?.text}`);
  return response.bytes;
}

/** From the addresses in a certificate, as a relying party goes about it. */
async function serialsInCrl(deployment: Deployment): Promise<Serials> {
  const sample = deployment.journal.received.find(({ protocol }) => protocol === 'acme');
  if (!sample) throw new Error('No X.509 certificate was received.');
  const { crlUrl = '' } = parseCertificate(sample.der);
  const crl = parseCrl(await download(deployment, crlUrl));
  const [issuer] = readDer(await download(deployment, crlUrl.replace(/crl$/, 'crt')), ['CERTIFICATE']);
  if (!isSignedBy(crl, parseCertificate(issuer).publicKey)) throw new Error("The CRL is not the issuer's.");
  return crl.entries;
}

/** OpenSSH reads the KRL, and gives a line for each certificate. */
async function serialsInKrl(deployment: Deployment): Promise<Receipt[]> {
  const { paths, journal } = deployment;
  const receipts = journal.received.filter(({ protocol }) => protocol === 'ssh');
  writeFileSync(join(paths.home, 'krl'), await download(deployment, '/ssh/krl'));
  const files = receipts.map(({ serial, der }) => {
    writeFileSync(join(paths.home, serial), certificateLine(der));
    return serial;
  });
  const { stdout } = await startProgram(findPeer('ssh-keygen'), ['-Q', '-f', 'krl', ...files], { cwd: paths.home })
    .exited;
  const revoked = new Set(stdout.match(/^\w+(?= .*REVOKED$)/gm));
  return receipts.filter(({ serial }) => revoked.has(serial));
}
