// Bounds guessing, in counters that every replica shares.

import { KeywardError } from '../../errors.ts';
import { MINUTE, SECOND } from '../../formats/duration.ts';
import { networkOf } from '../../formats/names.ts';
import { clientAddress } from '../../network/http.ts';
import { operatorStatements } from '../../seals/operators.ts';
import { seal } from '../../seals/seals.ts';
import { countEvent, runningCounter } from '../../store/counters.ts';
import { refundAttempt } from '../../store/passes.ts';
import type { Transaction } from '../../store/store.ts';
import type { OperatorRow } from '../../store/tables/admin.ts';
import { knownBrowser } from './cookies.ts';
import type { Door, Visit } from './door.ts';

export const THROTTLED = 'throttled';

/** Failures in an hour. */
export const MAX_FAILURES = { name: 10, network: 30, browser: 10, session: 10 };

interface Limit {
  key: string;
  max: number;
}

/** A stranger chooses the name and the address, so each kind shares 4,096 counters, and the table cannot grow. */
function shared({ key }: Door, kind: 'name' | 'network', subject: string): Limit {
  const bucket = seal(key, operatorStatements.throttle(subject)).slice(0, 2);
  return { key: `sign-in ${kind} ${bucket}`, max: MAX_FAILURES[kind] };
}

/** A browser in which the operator has signed in before has a counter of its own, so guessers cannot lock it out. */
export function signInLimits(visit: Visit, name: string, operator: OperatorRow | undefined): Limit[] {
  const browser = operator && knownBrowser(visit, operator);
  if (browser) return [{ key: `sign-in browser ${browser}`, max: MAX_FAILURES.browser }];
  return [shared(visit.door, 'name', name), shared(visit.door, 'network', networkOf(clientAddress(visit.request)))];
}

/** For whoever is signed in and is asked for the password again. */
export function sessionLimits({ id }: OperatorRow): Limit[] {
  return [{ key: `sign-in session ${id}`, max: MAX_FAILURES.session }];
}

/** Counts a failure before the guess is tried, so that guesses sent together are all counted. Returns its undoing. */
export async function countAttempt({ door: { store, clock }, reply }: Visit, limits: Limit[]) {
  const now = clock();
  const throttled = (resetAt: number) => {
    reply.header('retry-after', Math.ceil((resetAt - now) / SECOND));
    const wait = `try again in ${Math.ceil((resetAt - now) / MINUTE)} min`;
    return new KeywardError(THROTTLED, `there were too many failed attempts; ${wait}`);
  };
  // Read first, so that a flood which is already throttled writes nothing.
  for (const { key, max } of limits) {
    const counter = await runningCounter(store, { key, now });
    if (counter && counter.count >= max) throw throttled(counter.resetAt);
  }
  await store.write(async (tx) => {
    for (const { key, max } of limits) {
      const { count, resetAt } = await countEvent(tx, key, now);
      if (count > max) throw throttled(resetAt);
    }
  });
  return async (tx: Transaction) => {
    for (const limit of limits) await refundAttempt(tx, limit);
  };
}
