import { listAccounts } from '../../operations/accounts.ts';
import type { GlobalOptions } from '../options.ts';
import { printList } from '../output.ts';
import { withSession } from '../session.ts';

export function run(options: GlobalOptions & { profile?: string; credential?: string }): Promise<void> {
  return withSession(options, (session) =>
    printList(options, listAccounts(session, options), {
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
