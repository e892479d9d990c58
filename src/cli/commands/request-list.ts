import { withApi } from '../api.ts';
import { printList } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions): Promise<void> {
  return withApi(options, (api) =>
    printList(options, api.list('listRequests', {}), {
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
