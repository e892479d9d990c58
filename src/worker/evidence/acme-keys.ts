import { KeywardError } from '../../errors.ts';
import { readKeyChange } from '../../formats/acme.ts';
import { canonicalJwk, parseJws, thumbprint } from '../../formats/jws.ts';
import { keyChangesOf } from '../../store/accounts.ts';
import type { Reader } from '../../store/store.ts';

export interface AccountKeys {
  accountId: string;
  /** What the account's URL ends with. */
  path: string;
  /** The thumbprint of the key that signed the request. */
  signer: string;
}

/** Each key that earned something must be the signer, or have handed the account on to it by signed rollovers. */
export async function requireSuccession(db: Reader, account: AccountKeys, earners: (string | null)[]): Promise<void> {
  const line = new Set<string | null>([account.signer]);
  const linked = () => earners.every((earner) => line.has(earner));
  if (linked()) return;
  for (const { jws } of (await keyChangesOf(db, account)).reverse()) {
    const { account: url, oldKey, newKey } = readKeyChange(parseJws(jws));
    if (url.endsWith(account.path) && line.has(thumbprint(canonicalJwk(newKey))))
      line.add(thumbprint(canonicalJwk(oldKey)));
    if (linked()) return;
  }
  throw new KeywardError(
    'evidence_invalid',
    'it rests on a key that never handed this account to the key that signed it',
  );
}
