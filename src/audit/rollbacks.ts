// A front cannot forge a grant, but it can put a row back as it was. The chain remembers what should be there.
import { z } from 'zod';
import { parseJson } from '../formats/json.ts';
import { findAccount } from '../store/accounts.ts';
import { revocationStates } from '../store/audit-chain.ts';
import { checkNotCompromised } from '../store/certificates.ts';
import { findCredential } from '../store/credentials.ts';
import type { Reader } from '../store/store.ts';
import type { Segment } from './archive-file.ts';
import type { Finding } from './verify.ts';

const text = z.string().optional().catch(undefined);
const detailSchema = z.object({ id: text, account: text, key: text, barred_key: text });

export async function* findRollbacks(db: Reader, records: Segment['records']): AsyncGenerator<Finding> {
  const aboutCertificates = records.filter(
    ({ event }) => event === 'certificate_issued' || event === 'certificate_revoked',
  );
  const rows = await revocationStates(db, { serials: JSON.stringify(aboutCertificates.map(({ serial }) => serial)) });
  const stored = new Set(rows.map(({ serial }) => serial));
  const revoked = new Set(rows.flatMap(({ serial, revokedAt }) => (revokedAt === null ? [] : serial)));

  for (const { id, event, serial } of aboutCertificates) {
    const fault = !stored.has(serial ?? '')
      ? 'is missing from the inventory'
      : event === 'certificate_revoked' && !revoked.has(serial ?? '') && 'was revoked, and no longer is';
    if (fault) yield { kind: 'rolled_back', record: id, detail: `the certificate ${serial} ${fault}` };
  }
  for (const { id, event, detail } of records) {
    const fault = Object.hasOwn(withdrawals, event) && (await withdrawals[event]?.(db, readDetail(detail)));
    if (fault) yield { kind: 'rolled_back', record: id, detail: fault };
  }
}

function readDetail(detail: string): z.infer<typeof detailSchema> {
  try {
    return parseJson(detailSchema, detail, 'the record');
  } catch {
    // Whoever wrote this was no honest front, and it promises nothing.
    return {};
  }
}

const stillBarred = async (db: Reader, key: string | undefined) =>
  key !== undefined && !(await checkNotCompromised(db, key)) && `the key ${key} was barred, and no longer is`;

/** For each event that takes something away: what is wrong, if it has come back. */
const withdrawals: Record<string, (db: Reader, detail: z.infer<typeof detailSchema>) => Promise<string | false>> = {
  certificate_revoked: (db, { barred_key }) => stillBarred(db, barred_key),
  key_barred: (db, { key }) => stillBarred(db, key),
  credential_revoked: async (db, { id = '' }) =>
    (await findCredential(db, { id }))?.revokedAt === null && `the credential ${id} was revoked, and no longer is`,
  account_deactivated: async (db, { account: id = '' }) =>
    (await findAccount(db, { id }))?.status === 'valid' && `the account ${id} was deactivated, and no longer is`,
};
