import { setTimeout as sleep } from 'node:timers/promises';
import * as z from 'zod';
import type { Http01Server } from '../../test/support/challenge-servers.ts';
import { type Account, parseJson } from './account.ts';
import type { Applicant } from './applicant.ts';

const orderSchema = z.object({
  status: z.string(),
  authorizations: z.tuple([z.string()]),
  finalize: z.string(),
  certificate: z.string().optional(),
  error: z.unknown().optional(),
});

const authorizationSchema = z.object({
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
 * Takes one order to its PEM chain (RFC 8555 §7.4). That is six signed requests when the server never makes the client
 * wait: new-order, authorization, challenge, authorization again, finalize, download.
 */
export async function orderCertificate(account: Account, applicant: Applicant, http01: Http01Server): Promise<string> {
  const created = await account.post(account.directory.newOrder, {
    identifiers: [{ type: 'dns', value: applicant.name }],
  });
  const { authorizations, finalize } = parseJson(orderSchema, created);
  await authorize(account, authorizations[0], http01);

  let order = parseJson(orderSchema, await account.post(finalize, { csr: applicant.csr }));
  if (order.status !== 'valid') order = await pollUntilValid(account, created.header('location') ?? '', orderSchema);
  if (!order.certificate) throw new Error(`The valid order for ${applicant.name} has no certificate.`);
  return (await account.post(order.certificate)).body.toString();
}

async function authorize(account: Account, url: string, http01: Http01Server): Promise<void> {
  const { challenges } = parseJson(authorizationSchema, await account.post(url));
  const challenge = challenges.find(({ type }) => type === 'http-01');
  if (!challenge?.token) throw new Error(`${url} offers no http-01 challenge.`);
  http01.answers.set(challenge.token, `${challenge.token}.${account.thumbprint}`);
  try {
    await account.post(challenge.url, {});
    await pollUntilValid(account, url, authorizationSchema);
  } finally {
    http01.answers.delete(challenge.token);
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
