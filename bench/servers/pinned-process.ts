import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Environment, startProgram } from '../../test/support/peers.ts';
import { processTree } from '../process-usage.ts';
import type { Server, Site } from '../workload.ts';

export interface Launch {
  name: string;
  command: string[];
  env?: Environment;
  /** The process is ready once it has logged this text, or accepts connections on this port. */
  ready: { logged: string } | { port: number };
}

const READY_ATTEMPTS = 600;
const READY_PAUSE_MS = 50;

/** Starts a process on the server's core. It logs to a file, since reading a pipe would cost the load's core. */
export async function startPinned(
  site: Site,
  { name, command, env, ready }: Launch,
): Promise<Server['processes'][number]> {
  const log = join(site.folder, `${name}.log`);
  writeFileSync(log, '');
  const pinned = ['taskset', '--cpu-list', `${site.core}`, ...command];
  const program = startProgram('sh', ['-c', 'exec "$@" >>"$0" 2>&1', log, ...pinned], {
    cwd: site.folder,
    env: { HOME: site.folder, ...env },
  });
  site.defer(() => program.stop());

  for (let attempt = 0; attempt < READY_ATTEMPTS; attempt++) {
    if (await Promise.race([program.exited, sleep(READY_PAUSE_MS)])) break;
    const isReady = 'port' in ready ? await accepts(ready.port) : readFileSync(log, 'utf8').includes(ready.logged);
    if (isReady) return { name, pid: program.pid };
  }
  throw new Error(`${name} did not start:\n${readFileSync(log, 'utf8')}`);
}

/** Moves a running process and its descendants to the server's core. Those that it starts later inherit that. */
export function pinTree(site: Site, root: number): void {
  const pin = (pid: number) =>
    execFileSync('taskset', ['--all-tasks', '--cpu-list', '--pid', `${site.core}`, `${pid}`]);
  pin(root);
  for (const pid of processTree(root)) {
    try {
      pin(pid);
    } catch (error) {
      if (processTree(root).includes(pid)) throw error;
    }
  }
}

function accepts(port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect(port, '127.0.0.1', () => {
      socket.destroy();
      resolve(true);
    }).on('error', () => resolve(false));
  });
}
