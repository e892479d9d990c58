import type { Agent } from 'node:http';
import * as z from 'zod';
import { KeywardError } from '../errors.ts';
import { HOUR, SECOND } from '../formats/duration.ts';
import { parseJson } from '../formats/json.ts';
import { quote } from '../formats/text.ts';
import { errorOf } from './acme-problem.ts';
import { type HttpRequest, type HttpResponse, sendHttp } from './http-client.ts';

const directorySchema = z.object({
  newNonce: z.string(),
  newAccount: z.string(),
  newOrder: z.string(),
  revokeCert: z.string(),
  renewalInfo: z.string().optional(),
});
export type Directory = z.infer<typeof directorySchema>;

/** RFC 8555 §6.1: always HTTPS, and always a User-Agent. */
export async function sendToCa(url: string, request: Partial<HttpRequest>): Promise<HttpResponse> {
  if (!URL.canParse(url) || new URL(url).protocol !== 'https:') {
    throw new KeywardError('upstream_invalid', `the upstream CA gave the URL ${quote(url)}, which is not HTTPS`);
  }
  return sendHttp(url, {
    timeoutMs: 30 * SECOND,
    ...request,
    headers: { 'user-agent': 'keyward', ...request.headers },
  });
}

/** Fetches the directory when it is first needed, so that the CA's outage does not stop us starting. */
export function discover(url: string, agent: Agent): () => Promise<Directory> {
  let found: Promise<Directory> | undefined;
  let foundAt = 0;

  async function fetchDirectory(): Promise<Directory> {
    const response = await sendToCa(url, { agent });
    if (response.status !== 200) throw errorOf(response);
    return parseJson(directorySchema, response.body.toString(), "the upstream CA's directory");
  }

  return () => {
    if (!found || performance.now() - foundAt > HOUR) {
      foundAt = performance.now();
      found = fetchDirectory().catch((error) => {
        found = undefined;
        throw error;
      });
    }
    return found;
  };
}
