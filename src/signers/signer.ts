import type { PublicKey } from '../formats/keys.ts';
import type { SignatureAlgorithm } from '../formats/signature.ts';

/** "Sign these bytes", wherever the key lives. Its errors carry no key material, PIN or provider internals. */
export interface Signer {
  publicKey: PublicKey;
  /** What this key may sign with, the preferred first. */
  algorithms: [SignatureAlgorithm, ...SignatureAlgorithm[]];
  /** Hashes and signs `data`. An ECDSA signature is DER. */
  sign(algorithm: SignatureAlgorithm, data: Buffer): Promise<Buffer>;
  close(): Promise<void>;
}
