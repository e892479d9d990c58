import { resolve } from 'node:path';
import { KeywardError } from '../errors.ts';
import type { KeyType } from '../formats/keys.ts';
import { createKeyFile, openFileSigner } from './file.ts';
import type { Signer } from './signer.ts';

export interface SignerOptions {
  /** The folder that relative paths start from. */
  home: string;
  /** Makes a key of this type if the URI names none yet. */
  create?: KeyType;
}

export async function openSigner(uri: string, { home, create }: SignerOptions): Promise<Signer> {
  if (!uri.startsWith('file:')) throw new KeywardError('key_uri_invalid', 'a key URI must read file:PATH');
  const path = resolve(home, uri.slice('file:'.length));
  if (create) createKeyFile(path, create);
  return openFileSigner(path);
}
