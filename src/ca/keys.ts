// Opening CA keys for the commands that may: first run and `keyward ca`.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Paths } from '../config/paths.ts';
import { KeywardError } from '../errors.ts';
import { type KeyType, keyHash, type PublicKey } from '../formats/keys.ts';
import type { Certificate } from '../formats/x509.ts';
import { authorityId } from '../issuer-info/authority.ts';
import { keyWeakness } from '../policy/keys.ts';
import { splitFileLocation } from '../signers/file.ts';
import { openSigner } from '../signers/open.ts';
import type { Signer } from '../signers/signer.ts';
import type { Root } from './hierarchy.ts';
import { readRoots } from './roots.ts';

/** Where a new key goes, and what it is if it has to be made. */
export interface KeyChoice {
  key?: string;
  keyType?: KeyType;
}

/** A key file under data/keys/ca, as a ledger names it. */
export const keyFileUri = (name: string) => `file:data/keys/ca/${name}.key`;

export const fileUri = (path: string) => `file:${path}`;

/** Nothing for a key that is not in a file. */
export const fileOf = (uri: string) => (/^file:/i.test(uri) ? splitFileLocation(uri.slice('file:'.length)) : undefined);

export function requireFitForX509({ maxMessageBytes }: Signer): void {
  if (maxMessageBytes === undefined) return;
  const fault = `this key signs at most ${maxMessageBytes} bytes, so its CRL could outgrow it`;
  throw new KeywardError('signer_key_unusable', `${fault}; use an ECDSA or RSA key, and keep this one for SSH`);
}

export async function withSigner<T>(
  paths: Paths,
  uri: string,
  create: KeyType | undefined,
  use: (signer: Signer) => Promise<T>,
): Promise<T> {
  const signer = await openSigner(uri, { home: paths.home, create });
  try {
    requireFitForX509(signer);
    const weakness = keyWeakness(signer.publicKey);
    if (weakness) throw new KeywardError('key_refused', weakness);
    return await use(signer);
  } finally {
    await signer.close();
  }
}

/** After a rollover, the key of an earlier root is kept under the suffix of that root's name. */
export function formerRootKey(paths: Paths, publicKey: PublicKey): string {
  return join(paths.caKeys, `root.${keyHash(publicKey).slice(0, 8)}.key`);
}

/** Opens the root that `uri` is the key of. With no URI, that is the current root, or else the one that is wanted. */
export function withRoot<T>(
  paths: Paths,
  uri: string | undefined,
  wanted: Certificate | undefined,
  use: (root: Root) => Promise<T>,
): Promise<T> {
  const file = [wanted && formerRootKey(paths, wanted.publicKey), paths.rootKey].find(
    (path) => path && existsSync(path),
  );
  const source = uri ?? (file && fileUri(file));
  if (!source) {
    throw new KeywardError(
      'ca_key_missing',
      `this needs the root's key, and ${paths.rootKey} is not there; name it with --root-key`,
    );
  }
  return withSigner(paths, source, undefined, (signer) => {
    const certificate = (wanted ? [wanted] : readRoots(paths)).find(({ publicKey }) =>
      publicKey.spki.equals(signer.publicKey.spki),
    );
    if (certificate) return use({ certificate, signer });
    const which = wanted ? `the root ${authorityId(wanted)}` : `a root in ${paths.rootCertificate}`;
    throw new KeywardError(
      'ca_key_mismatch',
      `the root key is not that of ${which}; name the right one with --root-key`,
    );
  });
}
