import { encodeSigned, type SignatureAlgorithm } from '../formats/signature.ts';
import type { Signer } from './signer.ts';

/** Makes a certificate, a CRL or a CSR. The algorithm is part of what is signed, so `encode` is told which. */
export async function signStructure(
  signer: Signer,
  encode: (algorithm: SignatureAlgorithm) => Buffer,
): Promise<Buffer> {
  const [algorithm] = await signer.algorithms();
  const tbs = encode(algorithm);
  return encodeSigned(tbs, algorithm, await signer.sign(algorithm, tbs));
}
