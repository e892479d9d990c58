import { exampleCommand } from '../../operations/credential-example.ts';
import { createCredential, credentialKinds } from '../../operations/credentials.ts';
import { choiceOption, durationOption, type GlobalOptions } from '../options.ts';
import { print, printRecord } from '../output.ts';
import { withSession } from '../session.ts';

interface Options extends GlobalOptions {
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
  const lifetime = durationOption('--expires', options.expires);
  return withSession(options, async (session) => {
    const credential = await createCredential(session, { ...options, kind, lifetime });
    await printRecord(options, credential);
    if (options.json) return;
    const example = exampleCommand(session.config, credential);
    await print(`\nThe secret is not shown again. To use it:\n\n  ${example}\n`);
  });
}
