import { roles } from '../../admin/contract/index.ts';
import { withApi } from '../api.ts';
import { printInvitation } from '../invitation.ts';
import { choiceOption } from '../options.ts';
import type { RemoteOptions } from '../remote-options.ts';

interface Options extends RemoteOptions {
  role: string;
  sso?: string;
  certificate?: string;
  automation?: boolean;
}

export function run(options: Options, name: string): Promise<void> {
  const { sso, certificate, automation } = options;
  const wanted = { name, role: choiceOption('--role', options.role, roles), sso, certificate, automation };
  return withApi(options, async (api) => printInvitation(options, await api.call('createOperator', wanted)));
}
