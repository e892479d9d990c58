import type { Command } from 'commander';
import { action } from './action.ts';

export function addDbCommands(program: Command): void {
  program
    .command('db')
    .description('look after the database')
    .command('copy')
    .description('copy the SQLite database of a stopped CA, whole, into an empty PostgreSQL database')
    .option('--to <url>', 'the PostgreSQL URL (default: database.url)')
    .option('--password-file <file>', 'a file that holds its password (default: database.password_file)')
    .action(action(() => import('./commands/db-copy.ts')));
}
