import type { PublicKey } from '../formats/keys.ts';
import type { SignatureAlgorithm } from '../formats/signature.ts';

/** The preferred one comes first. */
export type Algorithms = [SignatureAlgorithm, ...SignatureAlgorithm[]];

/** "Sign these bytes", wherever the key lives. Its errors carry no key material, PIN or provider internals. */
export interface Signer {
  publicKey: PublicKey;
  /** Set when the key cannot sign data of any length, and so could not sign a growing CRL. */
  maxMessageBytes?: number;
  /** What this key may sign with. Only the key's holder knows, so this fails as `sign` does while it is away. */
  algorithms(): Promise<Algorithms>;
  /** Hashes and signs `data`. An ECDSA signature is DER. */
  sign(algorithm: SignatureAlgorithm, data: Buffer): Promise<Buffer>;
  close(): Promise<void>;
}
