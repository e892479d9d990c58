import { rejectRequest } from '../../operations/requests.ts';
import type { GlobalOptions } from '../options.ts';
import { printRecord } from '../output.ts';
import { withSession } from '../session.ts';

export function run(options: GlobalOptions & { reason?: string }, id: string): Promise<void> {
  return withSession(options, async (session) => printRecord(options, await rejectRequest(session, id, options)));
}
