import { withApi } from '../api.ts';
import { printRecord } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions, operator: string): Promise<void> {
  return withApi(options, async (api) => {
    await api.call('endSessions', { operator });
    await printRecord(options, { signed_out: operator });
  });
}
