import { hash } from 'node:crypto';
import * as asn1 from '../der/index.ts';
import { oids } from '../oids.ts';
import { fromAlgorithmIdentifier, Signed } from '../signature.ts';
import type { AlgorithmIdentifier } from '../spki.ts';
import { CmpError, failingWith } from './status.ts';

const HASHES = ['sha256', 'sha384', 'sha512'] as const;

/** RFC 9810 §5.3.18: with the hash of the certificate's own signature, unless the certConf names another. */
export function certHash(certificate: Buffer, hashAlg?: AlgorithmIdentifier): Buffer {
  if (hashAlg) {
    const name = HASHES.find((candidate) => oids[candidate] === hashAlg.oid);
    if (!name) throw new CmpError('badAlg', `the hashAlg is ${hashAlg.oid}; use SHA-256, SHA-384 or SHA-512`);
    return hash(name, certificate, 'buffer');
  }
  const { signatureAlgorithm } = asn1.decode(Signed, certificate, 'the certificate');
  const { algorithm } = failingWith('badAlg', () => fromAlgorithmIdentifier(signatureAlgorithm));
  // RFC 9481 §3.3: SHA-512 for Ed25519.
  return hash(HASHES.find((name) => algorithm.endsWith(name)) ?? 'sha512', certificate, 'buffer');
}
