import { listWaiting } from '../../operations/requests.ts';
import type { GlobalOptions } from '../options.ts';
import { printList } from '../output.ts';
import { withSession } from '../session.ts';

export function run(options: GlobalOptions): Promise<void> {
  return withSession(options, (session) =>
    printList(options, listWaiting(session), {
      empty: 'No requests are waiting.',
      columns: {
        ID: (row) => row.id,
        VIA: (row) => row.protocol,
        PROFILE: (row) => row.profile,
        SINCE: (row) => row.held_at,
        REQUESTER: (row) => row.credential ?? row.requester,
        FOR: (row) => [row.subject ?? [], row.names ?? []].flat(),
      },
    }),
  );
}
