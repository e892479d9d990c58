import { withApi } from '../api.ts';
import { printInvitation } from '../invitation.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions, operator: string): Promise<void> {
  return withApi(options, async (api) => printInvitation(options, await api.call('resetOperator', { operator })));
}
