import { listJobs } from '../../operations/jobs.ts';
import type { GlobalOptions } from '../options.ts';
import { printList } from '../output.ts';
import { withSession } from '../session.ts';

export function run(options: GlobalOptions): Promise<void> {
  return withSession(options, (session) =>
    printList(options, listJobs(session), {
      empty: 'The queue is empty.',
      columns: {
        ID: (job) => job.id,
        KIND: (job) => job.kind,
        STATUS: (job) => job.status,
        QUEUED: (job) => job.queued_at,
        ATTEMPTS: (job) => job.attempts,
        'LAST ERROR': (job) => job.error,
      },
    }),
  );
}
