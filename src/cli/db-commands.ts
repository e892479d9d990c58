import type { Command } from 'commander';

export function addDbCommands(program: Command): void {
  program.command('db').description('look after the database');
}
