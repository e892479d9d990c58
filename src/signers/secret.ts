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
