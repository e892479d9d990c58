import { ID_PATTERN } from '../store/ids.ts';
import type { Reader } from '../store/store.ts';
import type { AccountCall, Call } from './endpoint.ts';
import { notFound, Problem } from './problem.ts';

/** The row that the URL names, if it is the caller's. */
export async function ownRow<R extends { accountId: string }>(
  { endpoint, params: { id = '' }, account }: AccountCall,
  what: string,
  find: (db: Reader, p: { id: string }) => Promise<R | undefined>,
): Promise<R> {
  const row = ID_PATTERN.test(id) ? await find(endpoint.store, { id }) : undefined;
  if (!row) throw notFound(what);
  if (row.accountId !== account.id) throw new Problem('unauthorized', `that ${what} belongs to another account`);
  return row;
}

/** RFC 8555 §6.3. */
export function isPostAsGet({ jws }: Call): boolean {
  return jws.payload === '';
}

export function requirePostAsGet(call: Call): void {
  if (!isPostAsGet(call)) throw new Problem('malformed', 'this resource is read by POST-as-GET, with an empty payload');
}
