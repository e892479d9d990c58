import { listCertificates } from '../../operations/inventory.ts';
import { certificateStatuses } from '../../store/certificates.ts';
import { choiceOption, durationOption, type GlobalOptions } from '../options.ts';
import { printList } from '../output.ts';
import { withSession } from '../session.ts';

interface Options extends GlobalOptions {
  name?: string;
  status?: string;
  profile?: string;
  requester?: string;
  expiring?: string;
}

export function run(options: Options): Promise<void> {
  const { name, profile, requester } = options;
  const within = durationOption('--expiring', options.expiring);
  const wanted = options.status ?? (within === undefined ? undefined : 'valid');
  const status = wanted === undefined ? undefined : choiceOption('--status', wanted, certificateStatuses);
  return withSession(options, (session) => {
    const expiresBefore = within === undefined ? undefined : session.clock() + within;
    return printList(options, listCertificates(session, { name, profile, requester, status, expiresBefore }), {
      empty: 'No certificates match.',
      columns: {
        SERIAL: (row) => row.serial,
        STATUS: (row) => row.status,
        EXPIRES: (row) => row.not_after,
        VIA: (row) => row.protocol,
        NAMES: (row) => [row.subject ?? [], row.names].flat(),
      },
    });
  });
}
