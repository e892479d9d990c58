import type { Command } from 'commander';
import { action } from './action.ts';
import { apiOptions } from './api-options.ts';

const NAME = "the operator's name";
const SSO = 'sign in through the OIDC provider, as this email address or other claim';
const CERTIFICATE = 'sign in with the client certificate that has this SHA-256 fingerprint';

export function addOperatorCommands(program: Command): void {
  const operator = program.command('operator').description('look after who may use the panel and the admin API');
  operator
    .command('create')
    .description('add an operator, and print a one-time link where they choose a password')
    .argument('<name>', NAME)
    .option('--role <role>', 'viewer, approver or admin', 'viewer')
    .option('--sso <identity>', `no link: ${SSO}`)
    .option('--certificate <fingerprint>', `no link: ${CERTIFICATE}`)
    .option('--automation', 'no link: use only API tokens')
    .action(action(() => import('./commands/operator-create.ts')));
  operator
    .command('list')
    .description('list operators')
    .action(action(() => import('./commands/operator-list.ts')));
  operator
    .command('show')
    .description('show an operator, with their sessions and API tokens')
    .argument('<name>', NAME)
    .action(action(() => import('./commands/operator-show.ts')));
  operator
    .command('update')
    .description('change a role or a way to sign in, or disable an operator')
    .argument('<name>', NAME)
    .option('--role <role>', 'viewer, approver or admin')
    .option('--sso <identity>', SSO)
    .option('--no-sso', 'no longer sign in through the provider')
    .option('--certificate <fingerprint>', CERTIFICATE)
    .option('--no-certificate', 'no longer sign in with a certificate')
    .option('--disable', 'refuse every sign-in, and void their sessions and API tokens')
    .option('--enable', 'let them sign in again')
    .action(action(() => import('./commands/operator-update.ts')));
  operator
    .command('reset')
    .description('forget their password, TOTP, sessions and API tokens, and print a new set-up link')
    .argument('<name>', NAME)
    .action(action(() => import('./commands/operator-reset.ts')));
  operator
    .command('sign-out')
    .description("end all of an operator's sessions")
    .argument('<name>', NAME)
    .action(action(() => import('./commands/operator-sign-out.ts')));
  operator
    .command('token')
    .description('make an API token, and print its secret this one time')
    .argument('<name>', NAME)
    .option('--label <text>', 'what it is for', 'command line')
    .option('--role <role>', "viewer, approver or admin (default: the operator's)")
    .option('--expires <duration>', 'how long it works (default: 90d)')
    .action(action(() => import('./commands/operator-token.ts')));
  operator
    .command('revoke-token')
    .description('revoke an API token')
    .argument('<name>', NAME)
    .argument('<id>', "the token's id, from `keyward operator show`")
    .action(action(() => import('./commands/operator-revoke-token.ts')));

  offerRemote(program);
}

/** The commands that are written against `Api`. */
const THROUGH_API = /^((cert|request|credential|account|job|operator) [\w-]+|audit list|ca show)$/;

function offerRemote(program: Command): void {
  for (const group of program.commands)
    for (const command of group.commands)
      if (THROUGH_API.test(`${group.name()} ${command.name()}`)) apiOptions(command);
}
