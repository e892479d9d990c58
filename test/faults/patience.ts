import { setTimeout as sleep } from 'node:timers/promises';

/** Far more than any outage of a run lasts. Whatever takes longer is stuck. */
export const PATIENCE_MS = 120_000;

/** Tries until there is a result. Every loop of a run goes through here, so each has an end. */
export async function until<T>(
  what: string,
  attempt: () => T | undefined | false | Promise<T | undefined | false>,
  restMs = 100,
): Promise<T> {
  for (const deadline = performance.now() + PATIENCE_MS; performance.now() < deadline; await sleep(restMs)) {
    const result = await attempt();
    if (result !== undefined && result !== false) return result;
  }
  throw new Error(`Gave up waiting until ${what}.`);
}
