// RFC 8555 §7.3.4: a JWS, under a MAC key that the CA handed out, over the account's public key.
import { createHmac, timingSafeEqual } from 'node:crypto';
import * as z from 'zod';
import { KeywardError } from '../errors.ts';
import { parseJson } from './json.ts';
import { parseJws } from './jws.ts';
import { type PublicKey, publicKeyFromJwk } from './keys.ts';

const digests = new Map([
  ['HS256', 'sha256'],
  ['HS384', 'sha384'],
  ['HS512', 'sha512'],
]);

export interface Binding {
  credentialId: string;
  url: string;
  key: PublicKey;
  /** `secret` is in base64url, as it was handed out. */
  isMadeWith(secret: string): boolean;
}

export function parseBinding(text: string): Binding {
  const fault = (what: string) => new KeywardError('eab_invalid', `the external account binding ${what}`);
  const { header, payload, signingInput, signature } = parseJws(text);
  const digest = digests.get(header.alg);
  if (!digest) throw fault(`must use one of ${[...digests.keys()].join(', ')}`);
  if (header.kid === undefined) throw fault('must have a kid');
  if (header.nonce !== undefined) throw fault('must not have a nonce');
  return {
    credentialId: header.kid,
    url: header.url,
    key: publicKeyFromJwk(parseJson(z.unknown(), payload, "the binding's payload")),
    isMadeWith(secret) {
      const expected = createHmac(digest, Buffer.from(secret, 'base64url')).update(signingInput).digest();
      return expected.length === signature.length && timingSafeEqual(expected, signature);
    },
  };
}
