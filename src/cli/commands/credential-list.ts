import { listCredentials } from '../../operations/credentials.ts';
import type { GlobalOptions } from '../options.ts';
import { printList } from '../output.ts';
import { withSession } from '../session.ts';

export function run(options: GlobalOptions): Promise<void> {
  return withSession(options, (session) =>
    printList(options, listCredentials(session), {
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
