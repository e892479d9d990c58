// A front cannot forge a grant, but it can put a row back as it was. The chain remembers what should be there.
import * as z from 'zod';
import { wholeSeconds } from '../formats/duration.ts';
import { parseJson } from '../formats/json.ts';
import { findAccount } from '../store/accounts.ts';
import { passesWithId, revocationStates } from '../store/audit-chain.ts';
import { checkNotCompromised } from '../store/certificates.ts';
import { findCredential } from '../store/credentials.ts';
import type { Reader } from '../store/store.ts';
import type { Segment } from './archive-file.ts';
import type { Finding } from './verify.ts';

/** These go into queries, and PostgreSQL fails on some text. */
const word = z
  .string()
  .regex(/^[!-~]{1,200}$/)
  .optional()
  .catch(undefined);
const detailSchema = z.object({
  id: word,
  session: word,
  account: word,
  key: word,
  barred_key: word,
  ca: word,
  not_after: word,
});
type Detail = z.infer<typeof detailSchema>;
type Stored = Awaited<ReturnType<typeof revocationStates>>[number];

const isAboutCertificate = (event: string) => event === 'certificate_issued' || event === 'certificate_revoked';

export async function* findRollbacks(db: Reader, records: Segment['records']): AsyncGenerator<Finding> {
  const serials = records.flatMap(({ event, serial }) => (isAboutCertificate(event) && word.parse(serial)) || []);
  const rows = serials.length > 0 ? await revocationStates(db, { serials: JSON.stringify(serials) }) : [];
  const inventory = new Map(rows.map((row) => [`${row.authorityId} ${row.serial}`, row]));

  for (const { id, event, serial, detail: text } of records) {
    const withdrawal = withdrawals.get(event);
    if (!withdrawal && !isAboutCertificate(event)) continue;
    const detail = readDetail(text);
    const lapse = isAboutCertificate(event) && lapseOf(inventory.get(`${detail.ca} ${serial}`), event, detail);
    const fault = lapse ? `the certificate ${word.parse(serial)} ${lapse}` : await withdrawal?.(db, detail);
    if (fault) yield { kind: 'rolled_back', record: id, detail: fault };
  }
}

function lapseOf(row: Stored | undefined, event: string, { not_after }: Detail): string | false {
  if (!row) return 'is missing from the inventory';
  // One that seems to have expired is left out of the CRL.
  if (not_after !== undefined && wholeSeconds(row.notAfter) !== Date.parse(not_after))
    return `expires on ${not_after}, and the inventory says otherwise`;
  return event === 'certificate_revoked' && row.revokedAt === null && 'was revoked, and no longer is';
}

function readDetail(detail: string): Detail {
  try {
    return parseJson(detailSchema, detail, 'the record');
  } catch {
    // Whoever wrote this was no honest front, and it promises nothing.
    return {};
  }
}

const stillBarred = async (db: Reader, key: string | undefined) =>
  key !== undefined && !(await checkNotCompromised(db, key)) && `the key ${key} was barred, and no longer is`;

const stillGone = async (db: Reader, what: string, id = '') =>
  (await passesWithId(db, { id })).length > 0 && `the ${what} ${id} was ended, and is back`;

/** For each event that takes something away: what is wrong, if it has come back. */
const withdrawals = new Map<string, (db: Reader, detail: Detail) => Promise<string | false>>([
  ['certificate_revoked', (db, { barred_key }) => stillBarred(db, barred_key)],
  ['key_barred', (db, { key }) => stillBarred(db, key)],
  ['api_token_revoked', (db, { id }) => stillGone(db, 'API token', id)],
  ['session_ended', (db, { session }) => stillGone(db, 'session', session)],
  [
    'credential_revoked',
    async (db, { id = '' }) =>
      (await findCredential(db, { id }))?.revokedAt === null && `the credential ${id} was revoked, and no longer is`,
  ],
  [
    'account_deactivated',
    async (db, { account: id = '' }) =>
      (await findAccount(db, { id }))?.status === 'valid' && `the account ${id} was deactivated, and no longer is`,
  ],
]);
