import { type AuditFilter, type AuditRecord, searchAudit } from '../audit/search.ts';
import type { CertificateRow } from '../store/schema.ts';
import type { Session } from './session.ts';

export function listAudit(
  { store, clock }: Session,
  { within, ...filter }: Omit<AuditFilter, 'since'> & { within?: number },
) {
  return searchAudit(store, { ...filter, since: within === undefined ? undefined : clock() - within });
}

/** What the trail says about one certificate, oldest first. */
export async function certificateHistory(
  { store }: Session,
  row: Pick<CertificateRow, 'id' | 'serial' | 'authorityId'>,
) {
  const records: AuditRecord[] = [];
  for await (const page of searchAudit(store, { serial: row.serial })) records.push(...page);
  return records;
}
