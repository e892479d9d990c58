import { change, selectOne } from './statement.ts';
import type { Reader } from './store.ts';

const find = selectOne((db, p: { name: string }) => db.selectFrom('marks').select('time').where('name', '=', p.name));

/** Zero for a task that has never run. */
export async function readMark(db: Reader, name: string): Promise<number> {
  return (await find(db, { name }))?.time ?? 0;
}

/** Of several workers that move a mark from the same place, one succeeds. */
export const moveMark = change((db, p: { name: string; from: number; to: number }) =>
  db
    .insertInto('marks')
    .values({ name: p.name, time: p.to })
    .onConflict((on) => on.column('name').doUpdateSet({ time: p.to }).where('marks.time', '=', p.from)),
);
