import type { Command } from 'commander';

export function addCmpCommands(_program: Command): void {}
