// Rate limits that every replica shares. A counter's hour starts with its first event.
import { HOUR } from '../formats/duration.ts';
import { changeReturning, members, selectAll, selectOne } from './statement.ts';
import type { Transaction } from './store.ts';

const bump = changeReturning((db, p: { key: string; now: number; resetAt: number }) =>
  db
    .insertInto('counters')
    .values({ key: p.key, count: 1, resetAt: p.resetAt })
    .onConflict((on) =>
      on.column('key').doUpdateSet((eb) => {
        const running = eb('counters.resetAt', '>', p.now);
        return {
          count: eb
            .case()
            .when(running)
            .then(eb('counters.count', '+', 1))
            .else(1)
            .end(),
          resetAt: eb.case().when(running).then(eb.ref('counters.resetAt')).else(eb.ref('excluded.resetAt')).end(),
        };
      }),
    )
    .returning(['count', 'resetAt']),
);

export async function countEvent(tx: Transaction, key: string, now: number) {
  const [counter = { count: 1, resetAt: now + HOUR }] = await bump(tx, { key, now, resetAt: now + HOUR });
  return counter;
}

/** `keys` is a JSON array. */
export const runningCounters = selectAll((db, p: { keys: string; now: number }, dialect) =>
  db.selectFrom('counters').selectAll().where('key', 'in', members(p.keys, dialect)).where('resetAt', '>', p.now),
);

/** The worker counts these and the ACME front enforces them. */
export function failedValidationsKey(accountId: string, name: string): string {
  return `validation ${accountId} ${name}`;
}

/** Counts what one account or address adds to the audit trail without getting a certificate. */
export function refusalsKey(caller: string): string {
  return `refusal ${caller}`;
}

export const runningCounter = selectOne((db, p: { key: string; now: number }) =>
  db.selectFrom('counters').select(['count', 'resetAt']).where('key', '=', p.key).where('resetAt', '>', p.now),
);
