import { createHash, sign } from 'node:crypto';
import * as z from 'zod';
import type { HttpsConnection, Response } from '../https-connection.ts';
import { generateEcKey } from './keys.ts';

const directorySchema = z.object({ newNonce: z.string(), newAccount: z.string(), newOrder: z.string() });

export interface Account {
  directory: z.infer<typeof directorySchema>;
  thumbprint: string;
  /** A signed request, which without a payload is a POST-as-GET. Throws unless it succeeds. */
  post(url: string, payload?: object): Promise<Response>;
}

const JOSE_HEADERS = { 'Content-Type': 'application/jose+json' };
const NONCE_ATTEMPTS = 3;

export async function registerAccount(connection: HttpsConnection, directoryUrl: string): Promise<Account> {
  const directory = parseJson(directorySchema, await connection.request('GET', directoryUrl));
  const { privateKey, jwk } = generateEcKey();
  let identity: object = { jwk };
  let nonce: string | undefined;

  function signed(url: string, content: object | undefined): string {
    const header = base64url({ alg: 'ES256', nonce, url, ...identity });
    const payload = content ? base64url(content) : '';
    const signature = sign('sha256', Buffer.from(`${header}.${payload}`), {
      key: privateKey,
      dsaEncoding: 'ieee-p1363',
    });
    return `{"protected":"${header}","payload":"${payload}","signature":"${signature.toString('base64url')}"}`;
  }

  async function post(url: string, payload?: object): Promise<Response> {
    for (let attempt = 1; ; attempt++) {
      nonce ??= (await connection.request('HEAD', directory.newNonce)).header('replay-nonce');
      const body = signed(url, payload);
      nonce = undefined;
      const response = await connection.request('POST', url, JOSE_HEADERS, body);
      nonce = response.header('replay-nonce');
      if (response.status < 300) return response;
      // RFC 8555 §6.5: a client retries with the nonce that came with the refusal.
      if (attempt < NONCE_ATTEMPTS && response.body.includes('badNonce')) continue;
      throw new Error(`${url} answered ${response.status}: ${response.body}`);
    }
  }

  const created = await post(directory.newAccount, { termsOfServiceAgreed: true });
  identity = { kid: created.header('location') };
  return { directory, post, thumbprint: createHash('sha256').update(JSON.stringify(jwk)).digest('base64url') };
}

export function parseJson<T>(schema: z.ZodType<T>, response: Response): T {
  return schema.parse(JSON.parse(response.body.toString()));
}

function base64url(value: object): string {
  return Buffer.from(JSON.stringify(value)).toString('base64url');
}
