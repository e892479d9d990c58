// An operator at the command line of a running Keyward.
import { expect, vi } from 'vitest';
import * as z from 'zod';
import type { Keyward } from '../support/keyward-process.ts';

/** Names below held.test wait for approval. */
export const HOLDING = {
  KEYWARD_PROFILES__DEFAULT__APPROVAL: '["*.held.test"]',
  KEYWARD_PROFILES__DEFAULT__CMP__CHECK_AFTER: '1s',
  KEYWARD_PROFILES__DEFAULT__CMP__CONFIRM_WAIT: '5m',
};

export function operatorOf(keyward: Keyward) {
  async function ask<T>(schema: z.ZodType<T>, ...args: string[]): Promise<T> {
    const { code, stdout, stderr } = await keyward.run([...args, '--json']);
    expect(code, stderr).toBe(0);
    return schema.parse(JSON.parse(stdout));
  }
  const certificate = z.object({ status: z.string() });

  return {
    newCredential: (...args: string[]) =>
      ask(
        z.object({ id: z.string(), secret: z.string() }),
        'credential',
        'create',
        '--kind',
        'cmp',
        '--name',
        'plant',
        ...args,
      ),
    statusOf: async (serial: string) => (await ask(certificate, 'cert', 'show', serial)).status,
    certificates: (name: string) => ask(z.array(certificate), 'cert', 'list', '--name', name),

    /** Waits until a request for the name is in the queue. */
    async decide(name: string, verdict: 'approve' | 'reject', ...args: string[]): Promise<void> {
      const queue = z.array(z.object({ id: z.string(), names: z.array(z.string()) }));
      const find = async () => (await ask(queue, 'request', 'list')).find(({ names }) => names.includes(name));
      const { id } = await vi.waitUntil(find, { timeout: 60_000, interval: 100 });
      await ask(z.unknown(), 'request', verdict, id, ...args);
    },
  };
}
