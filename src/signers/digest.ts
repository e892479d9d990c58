import { hash } from 'node:crypto';
import { type Hash, hashNames, type SignatureAlgorithm } from '../formats/signature.ts';

export function hashOf(algorithm: SignatureAlgorithm): Hash | undefined {
  return hashNames.find((name) => algorithm.endsWith(name));
}

/** What a signer that does no hashing is given. Ed25519 has no separate hash, and takes the whole message. */
export function digestOf(algorithm: SignatureAlgorithm, data: Buffer): Buffer {
  const name = hashOf(algorithm);
  return name ? hash(name, data, 'buffer') : data;
}
