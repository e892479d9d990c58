import { withApi } from '../api.ts';
import { printList } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions): Promise<void> {
  return withApi(options, (api) =>
    printList(options, api.list('listCredentials', {}), {
      empty: 'There are no credentials. Make one with `keyward credential create`.',
      columns: {
        ID: (row) => row.id,
        KIND: (row) => row.kind,
        NAME: (row) => row.name,
        PROFILE: (row) => row.profile,
        STATUS: (row) => row.status,
        EXPIRES: (row) => row.expires_at,
        ALLOW: (row) => [...row.allow, ...(row.ssh_users ?? []), ...(row.ssh_hosts ?? [])],
      },
    }),
  );
}
