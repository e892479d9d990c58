import type { Command } from 'commander';

export function addSshCommands(_program: Command): void {}
