import type { OrderRow } from './schema.ts';
import { selectAll } from './statement.ts';
import type { Reader } from './store.ts';

const PAGE = 100;
const states: OrderRow['state'][] = ['open', 'failed', 'finalized'];

const ordersInState = selectAll((db, p: Pick<OrderRow, 'accountId' | 'state'> & { before: string }) =>
  db
    .selectFrom('orders')
    .selectAll()
    .where('accountId', '=', p.accountId)
    .where('state', '=', p.state)
    .where('id', '<', p.before)
    .orderBy('id', 'desc')
    .limit(PAGE),
);

/** Newest first. The index is by state, so each state is read in order and the three are merged. */
export async function ordersBefore(db: Reader, accountId: string, before = 'g'): Promise<OrderRow[]> {
  const pages = await Promise.all(states.map((state) => ordersInState(db, { accountId, state, before })));
  return pages
    .flat()
    .sort((a, b) => (a.id < b.id ? 1 : -1))
    .slice(0, PAGE);
}
