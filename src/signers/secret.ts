import { readSecret } from '../files.ts';
import { quote } from '../formats/text.ts';
import { SignerError } from './errors.ts';

export type SecretSource = { file: string } | { env: string };

/** Read anew for each use, so that a corrected file takes effect without a restart. */
export function readSecretFrom(source: SecretSource, what: string): string {
  const secret = 'file' in source ? readSecret(source.file, what) : process.env[source.env];
  if (secret) return secret;
  const fault = 'file' in source ? `${source.file} is empty` : `the variable ${quote(source.env)} is empty or not set`;
  throw new SignerError('signer_secret_missing', `cannot read ${what}: ${fault}`);
}

/** A token locks after a few wrong PINs, so a file that is probably not what its writer meant is never offered. */
export function readPinFrom(source: SecretSource): string {
  const pin = readSecretFrom(source, 'the PIN');
  if (!('file' in source)) return pin;
  const refuse = (fault: string) => new SignerError('signer_pin_wrong', `the PIN in ${source.file} ${fault}`);
  if (pin.includes('\0')) throw refuse('is not UTF-8 text; save it as UTF-8');
  if (/[\r\n]/.test(pin)) throw refuse('has more than one line; leave only the PIN');
  if (pin !== pin.trim())
    throw refuse('starts or ends with a space; remove it, or give a PIN that really does by env:NAME');
  return pin;
}
