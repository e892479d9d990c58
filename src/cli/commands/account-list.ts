import { withApi } from '../api.ts';
import { printList } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions & { profile?: string; credential?: string }): Promise<void> {
  return withApi(options, (api) =>
    printList(options, api.list('listAccounts', { profile: options.profile, credential: options.credential }), {
      empty: 'No accounts match.',
      columns: {
        ID: (row) => row.id,
        PROFILE: (row) => row.profile,
        STATUS: (row) => row.status,
        CREATED: (row) => row.created_at,
        CREDENTIAL: (row) => row.credential,
        CONTACT: (row) => row.contact,
      },
    }),
  );
}
