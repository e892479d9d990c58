import { withApi } from '../api.ts';
import { printRecord } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions, id: string): Promise<void> {
  return withApi(options, async (api) => printRecord(options, await api.call('retryJob', { id })));
}
