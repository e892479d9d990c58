import { certificateStatuses, protocols } from '../../admin/contract/index.ts';
import { withApi } from '../api.ts';
import { choiceOption } from '../options.ts';
import { printList } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

interface Options extends RemoteOptions {
  search?: string;
  name?: string;
  protocol?: string;
  status?: string;
  profile?: string;
  requester?: string;
  expiring?: string;
}

export function run(options: Options): Promise<void> {
  const { search, name, profile, requester, status, protocol, expiring } = options;
  const filter = {
    search: search || undefined,
    name: name || undefined,
    profile,
    requester,
    status: status === undefined ? undefined : choiceOption('--status', status, certificateStatuses),
    protocol: protocol === undefined ? undefined : choiceOption('--protocol', protocol, protocols),
    expires_within: expiring,
  };
  return withApi(options, (api) =>
    printList(options, api.list('listCertificates', filter), {
      empty: 'No certificates match.',
      columns: {
        SERIAL: (row) => row.serial,
        STATUS: (row) => row.status,
        EXPIRES: (row) => row.not_after,
        VIA: (row) => row.protocol,
        NAMES: (row) => [row.subject ?? [], row.names].flat(),
      },
    }),
  );
}
