import { parseJson } from '../formats/json.ts';
import { type Refusal, refusalSchema } from '../policy/refusal.ts';
import { enqueue } from './jobs.ts';
import type { RequestRow } from './schema.ts';
import { change, insertInto, selectOne } from './statement.ts';
import type { Transaction } from './store.ts';

export type NewRequest = Omit<RequestRow, 'status' | 'refusal'>;

const insertRequest = insertInto('requests');

/** The only way to ask for a certificate. Returns the id of the job that will decide it. */
export async function submitRequest(tx: Transaction, request: NewRequest, now: number, traceId?: string) {
  await insertRequest(tx, { ...request, status: 'pending', refusal: null });
  return enqueue(tx, { kind: 'issue', subject: request.id, resource: request.profile ?? undefined, traceId }, now);
}

export const findRequest = selectOne((db, p: { id: string }) =>
  db.selectFrom('requests').selectAll().where('id', '=', p.id),
);

export const requestOutcome = selectOne((db, p: { id: string }) =>
  db.selectFrom('requests').select(['status', 'refusal']).where('id', '=', p.id),
);

export const closeRequest = change((db, p: Pick<RequestRow, 'id' | 'status' | 'refusal'>) =>
  db
    .updateTable('requests')
    .set({ status: p.status, refusal: p.refusal })
    .where('id', '=', p.id)
    .where('status', '=', 'pending'),
);

export const withdrawRequest = change((db, p: { id: string }) =>
  db.deleteFrom('requests').where('id', '=', p.id).where('status', '=', 'pending'),
);

export function refusalOf({ refusal }: Pick<RequestRow, 'refusal'>): Refusal | undefined {
  return refusal === null ? undefined : parseJson(refusalSchema, refusal, 'the stored refusal');
}
