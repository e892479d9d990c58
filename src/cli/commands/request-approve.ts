import { KeywardError } from '../../errors.ts';
import { approveRequest } from '../../operations/requests.ts';
import type { GlobalOptions } from '../options.ts';
import { printRecord } from '../output.ts';
import { withSession } from '../session.ts';

export function run(options: GlobalOptions & { reason?: string; digest?: string }, id: string): Promise<void> {
  return withSession(options, async (session) => {
    const request = await approveRequest(session, id, options);
    await printRecord(options, request);
    if (request.refusal !== null)
      throw new KeywardError('request_refused', `it was approved, and then refused: ${request.refusal}`);
    if (request.status !== 'issued')
      process.stderr.write('warning: it is approved, and waits for a worker to sign it\n');
  });
}
