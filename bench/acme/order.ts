import { setTimeout as sleep } from 'node:timers/promises';
import * as z from 'zod';
import { type Account, parseJson } from './account.ts';
import type { Applicant } from './applicant.ts';
import type { Solver } from './challenges.ts';

const orderSchema = z.object({
  status: z.string(),
  authorizations: z.array(z.string()),
  finalize: z.string(),
  certificate: z.string().optional(),
  error: z.unknown().optional(),
});

const authorizationSchema = z.object({
  identifier: z.object({ value: z.string() }),
  status: z.string(),
  challenges: z.array(
    z.object({ type: z.string(), url: z.string(), token: z.string().optional(), error: z.unknown().optional() }),
  ),
});

const FIRST_PAUSE_MS = 2;
const LONGEST_PAUSE_MS = 250;
const BACKOFF = 1.5;
const POLL_LIMIT_MS = 30_000;

/**
 * Takes one order to its PEM chain (RFC 8555 §7.4). For one name that is six signed requests when the server never makes the client
 * wait: new-order, authorization, challenge, authorization again, finalize, download.
 */
export async function orderCertificate(account: Account, applicant: Applicant, solver: Solver): Promise<string> {
  const created = await account.post(account.directory.newOrder, {
    identifiers: applicant.names.map((value) => ({ type: 'dns', value })),
  });
  const { authorizations, finalize } = parseJson(orderSchema, created);
  for (const url of authorizations) await authorize(account, url, solver);

  let order = parseJson(orderSchema, await account.post(finalize, { csr: applicant.csr }));
  if (order.status !== 'valid') order = await pollUntilValid(account, created.header('location') ?? '', orderSchema);
  if (!order.certificate) throw new Error(`The valid order for ${applicant.names[0]} has no certificate.`);
  return (await account.post(order.certificate)).body.toString();
}

async function authorize(account: Account, url: string, solver: Solver): Promise<void> {
  const { identifier, challenges } = parseJson(authorizationSchema, await account.post(url));
  const challenge = challenges.find(({ type }) => type === solver.type);
  if (!challenge?.token) throw new Error(`${url} offers no ${solver.type} challenge.`);
  const withdraw = solver.publish(identifier.value, challenge.token, `${challenge.token}.${account.thumbprint}`);
  try {
    await account.post(challenge.url, {});
    await pollUntilValid(account, url, authorizationSchema);
  } finally {
    withdraw();
  }
}

/** Ignores Retry-After, whose whole seconds would measure the advice and not the server. */
async function pollUntilValid<T extends { status: string }>(
  account: Account,
  url: string,
  schema: z.ZodType<T>,
): Promise<T> {
  const deadline = performance.now() + POLL_LIMIT_MS;
  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(pause * BACKOFF, LONGEST_PAUSE_MS)) {
    const resource = parseJson(schema, await account.post(url));
    if (resource.status === 'valid') return resource;
    if (resource.status === 'invalid' || performance.now() > deadline) {
      throw new Error(`${url} did not become valid: ${JSON.stringify(resource)}`);
    }
    await sleep(pause);
  }
}
