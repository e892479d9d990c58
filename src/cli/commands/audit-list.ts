import { auditEvents } from '../../audit/audit.ts';
import type { AuditRecord } from '../../audit/search.ts';
import { parseSerial } from '../../formats/serial.ts';
import { listAudit } from '../../operations/audit.ts';
import { choiceOption, durationOption, type GlobalOptions } from '../options.ts';
import { printList } from '../output.ts';
import { withSession } from '../session.ts';

interface Options extends GlobalOptions {
  event?: string;
  actor?: string;
  serial?: string;
  since?: string;
}

function summary({ serial, detail }: AuditRecord): string {
  const { names, reason } = detail;
  const parts = [serial, Array.isArray(names) ? names.join(', ') : undefined, reason && `(${reason})`].filter(Boolean);
  return parts.length > 0 ? parts.join(' ') : JSON.stringify(detail);
}

export function run(options: Options): Promise<void> {
  const filter = {
    event: options.event && choiceOption('--event', options.event, auditEvents),
    actor: options.actor,
    serial: options.serial && parseSerial(options.serial),
    within: durationOption('--since', options.since),
  };
  return withSession(options, (session) =>
    printList(options, listAudit(session, filter), {
      empty: 'No records match.',
      columns: { TIME: (row) => row.time, EVENT: (row) => row.event, ACTOR: (row) => row.actor, DETAIL: summary },
    }),
  );
}
