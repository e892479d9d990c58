import type { Command } from 'commander';
import { action, collect } from './action.ts';

export function addCredentialCommands(program: Command): void {
  const credential = program.command('credential').description('hand out and take back the right to enrol');
  credential
    .command('create')
    .description('make a credential, and print its secret this one time')
    .requiredOption('--kind <kind>', 'eab (ACME external account binding), cmp (a shared secret) or token (SSH)')
    .requiredOption('--name <name>', 'who or what it is for')
    .option('--profile <name>', 'the one profile where it works')
    .option('--allow <pattern>', 'narrow it to these names; repeatable', collect)
    .option(
      '--subject <pattern>',
      'for cmp: a subject that it may have, such as "CN=pump-*,O=Plant"; repeatable',
      collect,
    )
    .option('--ssh-user <name>', 'for a token: a user name that it may have; repeatable', collect)
    .option('--ssh-host <pattern>', 'for a token: host names that it may have; repeatable', collect)
    .option('--expires <duration>', 'how long it can be used to enrol, such as 7d (default: until revoked)')
    .option('--single-use', 'let it enrol only once')
    .action(action(() => import('./commands/credential-create.ts')));
  credential
    .command('list')
    .description('list credentials, without their secrets')
    .action(action(() => import('./commands/credential-list.ts')));
  credential
    .command('revoke')
    .description('revoke a credential, and stop the accounts that are bound to it')
    .argument('<id>', "the credential's id")
    .action(action(() => import('./commands/credential-revoke.ts')));
}

export function addAccountCommands(program: Command): void {
  const account = program.command('account').description('look after ACME accounts');
  account
    .command('list')
    .description('list accounts, oldest first')
    .option('--profile <name>', 'only those of this profile')
    .option('--credential <id>', 'only those bound to this credential')
    .action(action(() => import('./commands/account-list.ts')));
  account
    .command('show')
    .description('show one account')
    .argument('<id>', 'its id or URL')
    .action(action(() => import('./commands/account-show.ts')));
  account
    .command('deactivate')
    .description('stop an account for good; its certificates stay valid')
    .argument('<id>', 'its id or URL')
    .action(action(() => import('./commands/account-deactivate.ts')));
}

export function addPolicyCommands(program: Command): void {
  program
    .command('policy')
    .description('try the rules out')
    .command('test')
    .description('explain which rules allow or refuse names for an ACME caller; exits with 1 on a refusal')
    .argument('<names...>', 'DNS names and IP addresses')
    .option('--profile <name>', "the profile (default: the caller's)")
    .option('--template <name>', 'the template that is asked for')
    .option('--address <ip>', "the caller's address")
    .option('--account <id>', "the caller's account")
    .option('--credential <id>', "the caller's EAB credential")
    .option('--challenge <type>', 'the challenge that proves the names (default: the first on offer)')
    .action(action(() => import('./commands/policy-test.ts')));
}
