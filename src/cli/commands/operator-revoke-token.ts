import { withApi } from '../api.ts';
import { printRecord } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions, operator: string, id: string): Promise<void> {
  return withApi(options, async (api) => {
    await api.call('revokeToken', { operator, id });
    await printRecord(options, { revoked: id });
  });
}
