import { roles } from '../../admin/contract/index.ts';
import { withApi } from '../api.ts';
import { choiceOption } from '../options.ts';
import { printRecord } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions & { label: string; role?: string; expires?: string }, operator: string) {
  const { label: name, expires } = options;
  const role = options.role === undefined ? undefined : choiceOption('--role', options.role, roles);
  return withApi(options, async (api) =>
    printRecord(options, await api.call('createToken', { operator, name, role, expires })),
  );
}
