import { describeCertificate } from '../../operations/describe.ts';
import { certificateBySerial } from '../../operations/inventory.ts';
import type { GlobalOptions } from '../options.ts';
import { print, printRecord } from '../output.ts';
import { withSession } from '../session.ts';

export function run(options: GlobalOptions & { pem?: boolean }, serial: string): Promise<void> {
  return withSession(options, async (session) => {
    const { pem, ...fields } = await describeCertificate(session, await certificateBySerial(session, serial));
    if (options.pem && !options.json) await print(pem);
    else await printRecord(options, options.json ? { ...fields, pem } : fields);
  });
}
