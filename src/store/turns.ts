import type { Transaction } from './store.ts';

/** Transactions that name the same thing run one after another from here on. SQLite has only one writer anyway. */
export async function takeTurn(tx: Transaction, thing: string): Promise<void> {
  if (tx.dialect !== 'postgres') return;
  await tx.select({ name: 'turn', text: 'select pg_advisory_xact_lock(hashtextextended($1, 0))', values: [thing] });
}
