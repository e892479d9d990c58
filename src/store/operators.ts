import { change, insertInto, selectAdHoc, selectAll } from './statement.ts';
import type { Reader } from './store.ts';
import type { OperatorRow } from './tables/admin.ts';

export const insertOperator = insertInto('operators', 'unlessPresent');

export type OperatorKey = 'id' | 'name' | 'setUp' | 'sso' | 'certificate';

export function operatorsWith(reader: Reader, column: OperatorKey, value: string): Promise<OperatorRow[]> {
  return selectAdHoc(reader, (db) => db.selectFrom('operators').selectAll().where(column, '=', value));
}

export const operatorsAfter = selectAll((db, p: { after: string }) =>
  db.selectFrom('operators').selectAll().where('id', '>', p.after).orderBy('id').limit(1000),
);

/** The seal covers the whole row, so this changes nothing if anything else has changed since it was read. */
export const replaceOperator = change((db, p: OperatorRow & { previousSeal: string }) => {
  const { previousSeal, id, ...row } = p;
  return db.updateTable('operators').set(row).where('id', '=', id).where('seal', '=', previousSeal);
});

export const dropOperator = change((db, p: { id: string; seal: string }) =>
  db.deleteFrom('operators').where('id', '=', p.id).where('seal', '=', p.seal),
);
