import { credentialKinds } from '../../admin/contract/index.ts';
import { withApi } from '../api.ts';
import { choiceOption } from '../options.ts';
import { print, printJson, printRecord } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

interface Options extends RemoteOptions {
  kind: string;
  name: string;
  profile?: string;
  allow?: string[];
  subject?: string[];
  sshUser?: string[];
  sshHost?: string[];
  expires?: string;
  singleUse?: boolean;
}

export function run(options: Options): Promise<void> {
  const kind = choiceOption('--kind', options.kind, credentialKinds);
  const { name, profile, allow, expires } = options;
  const scope = { allow, subjects: options.subject, ssh_users: options.sshUser, ssh_hosts: options.sshHost };
  const wanted = { kind, name, profile, ...scope, expires, single_use: options.singleUse };
  return withApi(options, async (api) => {
    const created = await api.call('createCredential', wanted);
    if (options.json) return printJson(created);
    const { example_command: example, ...credential } = created;
    await printRecord(options, credential);
    await print(`\nThe secret is not shown again. To use it:\n\n  ${example}\n`);
  });
}
