import type { Config } from '../config/config.ts';
import { connectSshAuthority } from '../issuers/ssh-authority.ts';
import type { Runtime } from '../runtime.ts';
import { publishAuthorities } from '../worker/publish.ts';
import { startRunner } from '../worker/runner.ts';
import { openWorker, type Worker } from '../worker/worker.ts';
import type { Part } from './part.ts';

export async function startWorker(runtime: Runtime, first: Config): Promise<Part> {
  async function build(config: Config): Promise<Worker> {
    const worker = await openWorker(runtime, config);
    try {
      await publishAuthorities(worker);
      await connectSshAuthority(worker.ssh, config, runtime);
      return worker;
    } catch (error) {
      await worker.close();
      throw error;
    }
  }

  const runner = await startRunner(await build(first));
  return {
    async prepare(config) {
      const next = await build(config);
      return { commit: () => runner.swap(next), discard: next.close };
    },
    stop: runner.stop,
  };
}
