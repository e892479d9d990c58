import { listAuthorities } from '../../operations/authorities.ts';
import type { GlobalOptions } from '../options.ts';
import { print, printJson, printRecord } from '../output.ts';
import { withSession } from '../session.ts';

export function run(options: GlobalOptions): Promise<void> {
  return withSession(options, async (session) => {
    const authorities = await listAuthorities(session);
    if (options.json) return printJson(authorities);
    for (const [index, authority] of authorities.entries()) {
      if (index > 0) await print('\n');
      await printRecord(options, authority);
    }
  });
}
