import { withApi } from '../api.ts';
import { printList } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions): Promise<void> {
  return withApi(options, (api) =>
    printList(options, api.list('listOperators', {}), {
      empty: 'There are no operators. Add one with `keyward operator create NAME --role admin`.',
      columns: {
        NAME: (row) => row.name,
        ROLE: (row) => row.role,
        STATUS: (row) => row.status,
        'SIGNS IN WITH': (row) => (['password', 'totp', 'sso', 'certificate'] as const).filter((way) => row[way]),
      },
    }),
  );
}
