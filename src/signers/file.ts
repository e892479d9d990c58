import type { KeyObject } from 'node:crypto';
import { createOnce, readInput, SECRET } from '../files.ts';
import { generateKey, type KeyType, publicKeyOf } from '../formats/keys.ts';
import { privateKeyPem, readPrivateKey } from '../formats/private-key.ts';
import { algorithmsFor, signWith } from '../formats/signature.ts';
import type { Signer } from './signer.ts';

export function createKeyFile(path: string, type: KeyType): void {
  createOnce(path, SECRET, () => privateKeyPem(generateKey(type)));
}

export function openFileSigner(path: string): Signer {
  const key: KeyObject = readPrivateKey(readInput(path, 'the CA key'), path);
  const publicKey = publicKeyOf(key);
  return {
    publicKey,
    algorithms: algorithmsFor(publicKey.type),
    sign: async (algorithm, data) => signWith(key, algorithm, data),
    close: async () => {},
  };
}
