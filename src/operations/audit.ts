import { type AuditFilter, searchAudit } from '../audit/search.ts';
import type { Session } from './session.ts';

export function listAudit(
  { store, clock }: Session,
  { within, ...filter }: Omit<AuditFilter, 'since'> & { within?: number },
) {
  return searchAudit(store, { ...filter, since: within === undefined ? undefined : clock() - within });
}
