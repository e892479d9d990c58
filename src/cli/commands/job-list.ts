import { withApi } from '../api.ts';
import { printList } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions): Promise<void> {
  return withApi(options, (api) =>
    printList(options, api.list('listJobs', {}), {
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
