import { createPrivateKey, type KeyObject } from 'node:crypto';
import { KeywardError } from '../errors.ts';

export function privateKeyPem(key: KeyObject): string {
  return key.export({ type: 'pkcs8', format: 'pem' }).toString();
}

/** `source` names the key in errors, which never quote the bytes. */
export function readPrivateKey(bytes: Buffer, source: string): KeyObject {
  try {
    return createPrivateKey({ key: new TextDecoder().decode(bytes), passphrase: '' });
  } catch {
    throw new KeywardError('key_invalid', `${source} does not hold an unencrypted private key in PEM`);
  }
}
