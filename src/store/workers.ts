import type { Tables } from './schema.ts';
import { change, selectAll } from './statement.ts';

export const recordHeartbeat = change((db, p: Tables['workers']) =>
  db
    .insertInto('workers')
    .values(p)
    .onConflict((on) => on.column('id').doUpdateSet({ aliveUntil: p.aliveUntil })),
);

export const removeWorker = change((db, p: { id: string }) => db.deleteFrom('workers').where('id', '=', p.id));

export const liveWorkers = selectAll((db, p: { now: number }) =>
  db.selectFrom('workers').selectAll().where('aliveUntil', '>', p.now),
);

export const dropAllWorkers = change((db, _: object) => db.deleteFrom('workers'));
