import { createHash } from 'node:crypto';
import { type Attempt, type Challenge, failureWhile } from './challenge.ts';
import { checkTxtRecord } from './dns-01.ts';

/** RFC 4648 §6, in lower case. */
const BASE32 = 'abcdefghijklmnopqrstuvwxyz234567';

/** draft-ietf-acme-dns-account-label: dns-01 under a label of the account's own. */
export async function checkDnsAccount01(challenge: Challenge, attempt: Attempt): Promise<void> {
  try {
    await checkTxtRecord(`_${accountLabel(challenge.accountUrl)}._acme-challenge`, challenge, attempt);
  } catch (error) {
    // A client that spells the URL differently derives another label, and has no other way to find that out.
    throw failureWhile(`for the account ${challenge.accountUrl}`, error);
  }
}

/** The first 10 bytes of the URL's SHA-256 digest, in base32. */
function accountLabel(accountUrl: string): string {
  const bytes = createHash('sha256').update(accountUrl).digest().subarray(0, 10);
  const bits = [...bytes].map((byte) => byte.toString(2).padStart(8, '0')).join('');
  return bits.replace(/.{5}/g, (group) => BASE32.charAt(Number.parseInt(group, 2)));
}
