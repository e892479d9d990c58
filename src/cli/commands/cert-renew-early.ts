import { link } from '../../config/values.ts';
import { KeywardError } from '../../errors.ts';
import { renewEarly } from '../../operations/renew-early.ts';
import { durationOption, type GlobalOptions } from '../options.ts';
import { printList } from '../output.ts';
import { withSession } from '../session.ts';

interface Options extends GlobalOptions {
  name?: string;
  profile?: string;
  requester?: string;
  ca?: string;
  all?: boolean;
  within?: string;
  explanation?: string;
}

export function run(options: Options, serials: string[]): Promise<void> {
  const { name, profile, requester, ca: authorityId, explanation: explanationUrl } = options;
  const filter = { name, profile, requester, authorityId };
  // An unset shell variable must not select every certificate.
  if (name === '') throw new KeywardError('option_invalid', '--name is empty; to select every certificate, use --all');
  const filtered = options.all === true || Object.values(filter).some((value) => value !== undefined);
  if (filtered === serials.length > 0) {
    throw new KeywardError(
      'option_invalid',
      'give either serial numbers, or --name, --profile, --requester, --ca or --all',
    );
  }
  if (explanationUrl !== undefined && !link.safeParse(explanationUrl).success) {
    throw new KeywardError('option_invalid', '--explanation must be an http or https URL');
  }
  const within = durationOption('--within', options.within);
  return withSession(options, (session) =>
    printList(options, renewEarly(session, filtered ? filter : serials, { within, explanationUrl }), {
      empty: 'No valid ACME certificates match.',
      columns: { SERIAL: (row) => row.serial, 'RENEW BY': (row) => row.renew_by, NAMES: (row) => row.names },
    }),
  );
}
