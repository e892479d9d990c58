// The benchmark runs in its own network namespace. Nothing can leave the machine, and ports 53 and 80 are free for
// Caddy, whose http-01 validation can use no others.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { chmod, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { networkInterfaces, tmpdir } from 'node:os';
import { join } from 'node:path';

export interface Cores {
  server: number;
  load: number;
}

const SET_UP = 'ip link set lo up && mount --bind "$TMPDIR/resolv.conf" /etc/resolv.conf && exec "$@"';

/** The cores to use when this process is the isolated one. */
export function isolatedCores(): Cores | undefined {
  const [server, load] = process.env.BENCH_ISOLATED_CORES?.split(',').map(Number) ?? [];
  if (server === undefined || load === undefined) return undefined;
  if (Object.keys(networkInterfaces()).some((name) => name !== 'lo')) {
    throw new Error('BENCH_ISOLATED_CORES is set outside the namespace of the benchmark. Unset it.');
  }
  // Exiting, unlike dying of the signal, ends the servers that are running.
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));
  return { server, load };
}

/** Runs this same command in new namespaces, pinned to the load's core, and returns its exit code. */
export async function rerunIsolated(): Promise<number> {
  const { server, load } = chooseCores();
  const folder = await mkdtemp(join(tmpdir(), 'keyward-bench-'));
  try {
    // PostgreSQL keeps its data below this folder, as another user.
    await chmod(folder, 0o711);
    await writeFile(join(folder, 'resolv.conf'), 'nameserver 127.0.0.1\n');
    const privileges = process.getuid?.() === 0 ? [] : ['--map-current-user', '--keep-caps'];
    const self = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
    const child = spawn(
      'unshare',
      [...privileges, '--net', '--mount', 'sh', '-c', SET_UP, 'sh', 'taskset', '--cpu-list', `${load}`, ...self],
      { stdio: 'inherit', env: { ...process.env, TMPDIR: folder, BENCH_ISOLATED_CORES: `${server},${load}` } },
    );
    for (const signal of ['SIGINT', 'SIGTERM'] as const) process.on(signal, () => child.kill(signal));
    await once(child, 'exit');
    return child.exitCode ?? 1;
  } finally {
    await rm(folder, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** The first two cores that this process may use, so `taskset -c 2,4 npm run bench` picks others. */
function chooseCores(): Cores {
  const [, list = ''] = /Cpus_allowed_list:\s*(\S+)/.exec(readFileSync('/proc/self/status', 'utf8')) ?? [];
  const [server, load] = list.split(',').flatMap((range) => {
    const [first = 0, last = first] = range.split('-').map(Number);
    return last > first ? [first, first + 1] : [first];
  });
  if (server === undefined || load === undefined) throw new Error(`The benchmark needs two cores, and has: ${list}.`);
  return { server, load };
}
