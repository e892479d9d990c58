import { createECDH, createPrivateKey, createPublicKey, generatePrimeSync, type KeyObject } from 'node:crypto';

export interface KeyPair {
  privateKey: KeyObject;
  spki: Buffer;
}

export interface EcKeyPair extends KeyPair {
  /** With its members in the order that a thumbprint needs (RFC 7638 §3.2). */
  jwk: { crv: string; kty: string; x: string; y: string };
}

const CURVES = {
  'P-256': { name: 'prime256v1', spkiPrefix: '3059301306072a8648ce3d020106082a8648ce3d030107034200' },
  'P-384': { name: 'secp384r1', spkiPrefix: '3076301006072a8648ce3d020106052b81040022036200' },
};

/** ECDH hands over the raw point, which is cheaper than generating a key object and exporting it. */
export function generateEcKey(crv: keyof typeof CURVES = 'P-256'): EcKeyPair {
  const ecdh = createECDH(CURVES[crv].name);
  const point = ecdh.generateKeys();
  const middle = (point.length + 1) / 2;
  const jwk = { crv, kty: 'EC', x: point.toString('base64url', 1, middle), y: point.toString('base64url', middle) };
  const privateKey = createPrivateKey({ format: 'jwk', key: { ...jwk, d: ecdh.getPrivateKey('base64url') } });
  return { privateKey, jwk, spki: Buffer.concat([Buffer.from(CURVES[crv].spkiPrefix, 'hex'), point]) };
}

const EXPONENT = 65537n;
const primes: bigint[] = [];
const unusedPairs: [bigint, bigint][] = [];

/** A prime takes far longer than an order, so each is paired with every earlier one. No modulus comes twice. */
export function generateRsa4096Key(): KeyPair {
  const pair = unusedPairs.pop();
  if (pair) return rsaKeyOf(...pair);
  const prime = generatePrimeSync(2048, { bigint: true });
  if (prime % EXPONENT !== 1n) {
    for (const earlier of primes) unusedPairs.push([prime, earlier]);
    primes.push(prime);
  }
  return generateRsa4096Key();
}

/** RFC 8017 §3.2. */
function rsaKeyOf(p: bigint, q: bigint): KeyPair {
  const d = inverse(EXPONENT, (p - 1n) * (q - 1n));
  const numbers = { n: p * q, e: EXPONENT, d, p, q, dp: d % (p - 1n), dq: d % (q - 1n), qi: inverse(q, p) };
  const members = Object.entries(numbers).map(([name, number]) => [name, base64urlOf(number)]);
  const privateKey = createPrivateKey({ format: 'jwk', key: { kty: 'RSA', ...Object.fromEntries(members) } });
  return { privateKey, spki: createPublicKey(privateKey).export({ type: 'spki', format: 'der' }) };
}

function inverse(number: bigint, modulus: bigint): bigint {
  let [remainder, next, factor, nextFactor] = [modulus, number % modulus, 0n, 1n];
  while (next !== 0n) {
    const quotient = remainder / next;
    [remainder, next, factor, nextFactor] = [next, remainder % next, nextFactor, factor - quotient * nextFactor];
  }
  return (factor + modulus) % modulus;
}

function base64urlOf(number: bigint): string {
  const hex = number.toString(16);
  return Buffer.from(hex.length % 2 === 0 ? hex : `0${hex}`, 'hex').toString('base64url');
}
