import { hash } from 'node:crypto';
import type { SignatureAlgorithm } from '../formats/signature.ts';

export type HashName = 'sha256' | 'sha384' | 'sha512';

export function hashOf(algorithm: SignatureAlgorithm): HashName | undefined {
  return (['sha256', 'sha384', 'sha512'] as const).find((name) => algorithm.endsWith(name));
}

/** What a signer that does no hashing is given. Ed25519 has no separate hash, and takes the whole message. */
export function digestOf(algorithm: SignatureAlgorithm, data: Buffer): Buffer {
  const name = hashOf(algorithm);
  return name ? hash(name, data, 'buffer') : data;
}
