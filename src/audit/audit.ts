import { z } from 'zod';
import { parseJson } from '../formats/json.ts';
import { timestamp } from '../formats/text.ts';
import { idAt, newId } from '../store/ids.ts';
import type { AuditRow } from '../store/schema.ts';
import { insertInto, paged, selectAdHoc } from '../store/statement.ts';
import type { Reader, Transaction } from '../store/store.ts';

export const auditEvents = [
  'ca_created',
  'ca_rotated',
  'ca_rolled_over',
  'ca_requested',
  'ca_imported',
  'ca_revoked',
  'ca_pruned',
  'request_forwarded',
  'certificate_issued',
  'certificate_revoked',
  'request_refused',
  'request_held',
  'request_approved',
  'request_rejected',
  'key_barred',
  'ssh_ca_published',
  'revocation_refused',
  'validation_failed',
  'account_key_changed',
  'account_deactivated',
  'credential_created',
  'credential_revoked',
  'renewal_advanced',
  'job_retried',
] as const;

export interface AuditEvent {
  event: (typeof auditEvents)[number];
  /** `acme:<account id>`, `operator:<name>`, `key:<hash>` or `keyward`. */
  actor: string;
  profile: string | null;
  serial?: string;
  detail: Record<string, string | number | boolean | object | null | undefined>;
}

export const SELF = 'keyward';

const insertAudit = insertInto('audit');

/** Takes a transaction, so that the record and what it records are stored together or not at all. */
export async function audit(tx: Transaction, now: number, record: AuditEvent): Promise<void> {
  const { event, actor, profile, serial = null, detail } = record;
  await insertAudit(tx, { id: newId(now), at: now, event, actor, profile, serial, detail: JSON.stringify(detail) });
}

export function refusalEvent(
  actor: string,
  profile: string | null,
  refusal: { code: string; detail: string },
  more: AuditEvent['detail'],
) {
  const detail = { code: refusal.code, reason: refusal.detail, ...more };
  return { event: 'request_refused', actor, profile, detail } satisfies AuditEvent;
}

export interface AuditFilter {
  event?: string;
  actor?: string;
  serial?: string;
  since?: number;
}

const detailSchema = z.record(z.string(), z.unknown());

export type AuditRecord = ReturnType<typeof toRecord>;

function toRecord({ id, at, event, actor, profile, serial, detail }: AuditRow) {
  return {
    id,
    time: timestamp(at),
    event,
    actor,
    profile,
    serial,
    detail: parseJson(detailSchema, detail, 'a record'),
  };
}

/** Oldest first, a page at a time. */
export async function* searchAudit(reader: Reader, filter: AuditFilter): AsyncGenerator<AuditRecord[]> {
  const pages = paged<AuditRow>((last) =>
    selectAdHoc(reader, (db) => {
      let query = db
        .selectFrom('audit')
        .selectAll()
        .where('id', '>', last?.id ?? idAt(filter.since ?? 0));
      for (const column of ['event', 'actor', 'serial'] as const) {
        const value = filter[column];
        if (value !== undefined) query = query.where(column, '=', value);
      }
      return query.orderBy('id').limit(1000);
    }),
  );
  for await (const rows of pages) yield rows.map(toRecord);
}
