import * as z from 'zod';
import { parseJson } from '../formats/json.ts';
import { timestamp } from '../formats/text.ts';
import type { AuditRow } from '../store/schema.ts';
import { type AuditFilter, auditRows } from '../store/search/audit.ts';
import type { Reader } from '../store/store.ts';

export type { AuditFilter };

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

/** Oldest first unless the filter says otherwise, a page at a time. */
export async function* searchAudit(reader: Reader, filter: AuditFilter): AsyncGenerator<AuditRecord[]> {
  for await (const rows of auditRows(reader, filter)) yield rows.map(toRecord);
}
