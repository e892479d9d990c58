import { Command, InvalidArgumentError } from 'commander';
import type { Workload } from './workload.ts';

export interface Options {
  workloads: string[];
  targets: string[];
  clients: number[];
  /** These three are seconds. */
  duration: number;
  warmup: number;
  idle: number;
  cpuProf: boolean;
}

export function parseOptions(known: Workload[]): Options {
  const workloads = known.map(({ name }) => name);
  const targets = [...new Set(known.flatMap((workload) => Object.keys(workload.targets)))];
  return new Command('npm run bench --')
    .description('Measures Keyward beside its peers, and prints the results as Markdown.')
    .option('--workloads <names>', 'comma-separated workloads', listOf(oneOf(workloads)), workloads)
    .option('--targets <names>', 'comma-separated servers', listOf(oneOf(targets)), targets)
    .option('--clients <counts>', 'comma-separated numbers of concurrent clients', listOf(within(1, 1024)), [1, 16, 64])
    .option('--duration <seconds>', 'length of each timed window', within(1, 3600), 10)
    .option('--warmup <seconds>', 'untimed load before each window', within(1, 600), 5)
    .option('--idle <seconds>', "time over which Keyward's idle CPU is measured; 0 skips it", within(0, 600), 10)
    .option('--cpu-prof', 'write <target>-<process>.cpuprofile for each Keyward process, which slows it', false)
    .parse()
    .opts<Options>();
}

function listOf<T>(parse: (text: string) => T): (text: string) => T[] {
  return (text) => text.split(',').map(parse);
}

function oneOf(names: string[]): (text: string) => string {
  return (text) => {
    if (!names.includes(text)) throw new InvalidArgumentError(`Choose from ${names.join(', ')}.`);
    return text;
  };
}

function within(least: number, most: number): (text: string) => number {
  return (text) => {
    const value = Number(text);
    if (/^\d+$/.test(text) && value >= least && value <= most) return value;
    throw new InvalidArgumentError(`Give a whole number from ${least} to ${most}.`);
  };
}
