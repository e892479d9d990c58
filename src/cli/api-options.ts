import type { Command } from 'commander';
import { authenticationOptions } from './remote-options.ts';

/** For a command that works on the local database, unless it is pointed at an admin API. */
export function apiOptions(command: Command): Command {
  command
    .option('--remote <name>', "work through this remote's admin API (default: on the local database)")
    .option('--url <url>', "the admin API's address, in place of a remote")
    .option('--ca-cert <file>', 'trust only the roots in this file');
  return authenticationOptions(command);
}
