import type { Command } from 'commander';
import { action, collect } from './action.ts';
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

  remoteOptions(program.command('fetch'), { url: false })
    .description('make one HTTP request, with any of the ways to authenticate, and print the answer')
    .argument('<url>', 'a URL, or with --remote a path')
    .option('-X, --request <method>', 'the method (default: GET, or POST with --data)')
    .option('-H, --header <line>', 'a header, as "Name: value"; repeatable', collect)
    .option('-d, --data <text>', 'the body; @FILE reads a file, and @- standard input')
    .option('-i, --include', 'print the status and headers first')
    .option('-o, --output <file>', 'write the body to this file')
    .option('-f, --fail', 'exit with 1 on a status of 400 or more')
    .option('--timeout <duration>', 'how long the server may be silent (default: 30s)')
    .action(action(() => import('./commands/fetch.ts')));

  clientConfigOption(program.command('plugin').description('look at signer plugins').command('list'))
    .description('list the signer plugins, in the order in which they are looked for')
    .action(action(() => import('./commands/plugin-list.ts')));
}
