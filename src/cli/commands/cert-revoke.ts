import { listingOf } from '../../operations/inventory.ts';
import { leafReasons, revokeCertificate } from '../../operations/revoke.ts';
import { choiceOption, type GlobalOptions } from '../options.ts';
import { print, printJson } from '../output.ts';
import { withSession } from '../session.ts';

export function run(options: GlobalOptions & { reason: string }, serial: string): Promise<void> {
  const reason = choiceOption('--reason', options.reason, leafReasons);
  return withSession(options, async (session) => {
    const { certificate, published, worker } = await revokeCertificate(session, serial, reason);
    if (options.json) await printJson({ ...listingOf(certificate, session.clock()), published });
    else
      await print(
        `Revoked ${certificate.serial} (${reason}).${published ? ` The ${certificate.protocol === 'ssh' ? 'KRL' : 'CRL'} shows it.` : ''}\n`,
      );
    if (published) return;
    const why = worker
      ? 'the worker has not signed one yet; see `keyward job list`'
      : 'no worker is running; start `keyward serve`';
    process.stderr.write(`warning: the revocation is recorded, but no CRL shows it, because ${why}\n`);
  });
}
