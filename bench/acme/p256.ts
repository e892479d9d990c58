import { createECDH, createPrivateKey, type KeyObject } from 'node:crypto';

export interface P256Key {
  privateKey: KeyObject;
  /** With its members in the order that a thumbprint needs (RFC 7638 §3.2). */
  jwk: { crv: string; kty: string; x: string; y: string };
  spki: Buffer;
}

const SPKI_PREFIX = Buffer.from('3059301306072a8648ce3d020106082a8648ce3d030107034200', 'hex');

/** ECDH hands over the raw point, which is cheaper than generating a key object and exporting it. */
export function generateP256Key(): P256Key {
  const ecdh = createECDH('prime256v1');
  const point = ecdh.generateKeys();
  const jwk = { crv: 'P-256', kty: 'EC', x: point.toString('base64url', 1, 33), y: point.toString('base64url', 33) };
  const privateKey = createPrivateKey({ format: 'jwk', key: { ...jwk, d: ecdh.getPrivateKey('base64url') } });
  return { privateKey, jwk, spki: Buffer.concat([SPKI_PREFIX, point]) };
}
