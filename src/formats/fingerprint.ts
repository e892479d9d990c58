import { KeywardError } from '../errors.ts';
import { quote } from './text.ts';

/** Reads a certificate's SHA-256 as Keyward, OpenSSL or a browser shows it. */
export function parseFingerprint(text: string): string {
  const hex = text.toLowerCase().replace(/^\s*sha-?256(?: fingerprint=|:)|[\s:]/g, '');
  if (/^[0-9a-f]{64}$/.test(hex)) return hex;
  const fix = 'give the 64 hex digits that `keyward ca show` or `keyward cert show` prints';
  throw new KeywardError('option_invalid', `${quote(text)} is not a SHA-256 fingerprint; ${fix}`);
}
