import type { Command } from 'commander';
import { action } from './action.ts';

export function addRequestCommands(program: Command): void {
  const request = program.command('request').description('decide the requests that wait for approval');
  request
    .command('list')
    .description('list the waiting requests, oldest first')
    .action(action(() => import('./commands/request-list.ts')));
  request
    .command('show')
    .description('show exactly what would be signed')
    .argument('<id>', "the request's id")
    .action(action(() => import('./commands/request-show.ts')));
  request
    .command('approve')
    .description('let the worker sign it, if policy still allows')
    .argument('<id>', "the request's id")
    .option('--reason <text>', 'why, for the audit trail')
    .option('--digest <digest>', 'approve only if it is still as `request show` gave it with this digest')
    .action(action(() => import('./commands/request-approve.ts')));
  request
    .command('reject')
    .description('refuse it')
    .argument('<id>', "the request's id")
    .option('--reason <text>', 'why, for the client and the audit trail')
    .action(action(() => import('./commands/request-reject.ts')));
}
