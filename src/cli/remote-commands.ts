import type { Command } from 'commander';
import { action } from './action.ts';
import { authenticationOptions, clientConfigOption, remoteOptions } from './remote-options.ts';

export function addRemoteCommands(program: Command): void {
  const remote = program.command('remote').description('keep the servers that this client talks to');
  authenticationOptions(remote.command('add'))
    .description('add a server, and trust only the root with the fingerprint that its operator gave you')
    .argument('<name>', 'what --remote will call it')
    .argument('<url>', "the server's address")
    .requiredOption('--fingerprint <hex>', "the root certificate's SHA-256")
    .action(action(() => import('./commands/remote-add.ts')));
  clientConfigOption(remote.command('list'))
    .description('list the remotes')
    .action(action(() => import('./commands/remote-list.ts')));
  remoteOptions(remote.command('test'))
    .description('show who the server thinks you are')
    .argument('[name]', 'the same as --remote')
    .action(action(() => import('./commands/remote-test.ts')));
}
