import { z } from 'zod';
import { parseJson } from '../formats/json.ts';
import { timestamp } from '../formats/text.ts';
import { idAt } from '../store/ids.ts';
import type { AuditRow } from '../store/schema.ts';
import { paged, selectAdHoc } from '../store/statement.ts';
import type { Reader } from '../store/store.ts';

export interface AuditFilter {
  event?: string;
  actor?: string;
  serial?: string;
  since?: number;
  newestFirst?: boolean;
  /** The id of the last record seen. */
  after?: string;
  pageSize?: number;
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
        .where('id', '>', idAt(filter.since ?? 0));
      const after = last?.id ?? filter.after;
      if (after !== undefined) query = query.where('id', filter.newestFirst ? '<' : '>', after);
      for (const column of ['event', 'actor', 'serial'] as const) {
        const value = filter[column];
        if (value !== undefined) query = query.where(column, '=', value);
      }
      return query.orderBy('id', filter.newestFirst ? 'desc' : 'asc').limit(filter.pageSize ?? 1000);
    }),
  );
  for await (const rows of pages) yield rows.map(toRecord);
}
