import { change, insertInto, members, selectAll, selectOne } from './statement.ts';

export const insertCheckpoint = insertInto('checkpoints');

export const newestCheckpoint = selectOne((db, _: object) =>
  db.selectFrom('checkpoints').select(['seq', 'at', 'hash', 'signature']).orderBy('seq', 'desc').limit(1),
);

export const checkpointsAfter = selectAll((db, p: { after: number }) =>
  db.selectFrom('checkpoints').selectAll().where('seq', '>', p.after).orderBy('seq').limit(50),
);

export const findCheckpointRow = selectOne((db, p: { seq: number }) =>
  db.selectFrom('checkpoints').selectAll().where('seq', '=', p.seq),
);

export const unchainedRecords = selectAll((db, p: { limit: number }) =>
  db.selectFrom('audit').selectAll().where('checkpoint', 'is', null).orderBy('id').limit(p.limit),
);

/** In each of these, `ids` is a JSON array. */
export const recordsWithIds = selectAll((db, p: { ids: string }, dialect) =>
  db.selectFrom('audit').selectAll().where('id', 'in', members(p.ids, dialect)),
);

export const markChained = change((db, p: { ids: string; seq: number }, dialect) =>
  db.updateTable('audit').set({ checkpoint: p.seq }).where('id', 'in', members(p.ids, dialect)),
);

export const dropRecords = change((db, p: { ids: string }, dialect) =>
  db.deleteFrom('audit').where('id', 'in', members(p.ids, dialect)),
);

export const dropCheckpoint = change((db, p: { seq: number }) => db.deleteFrom('checkpoints').where('seq', '=', p.seq));

export const recordPlacesAfter = selectAll((db, p: { after: string }) =>
  db.selectFrom('audit').select(['id', 'checkpoint']).where('id', '>', p.after).orderBy('id').limit(5000),
);

/** `serials` is a JSON array. */
export const revocationStates = selectAll((db, p: { serials: string }, dialect) =>
  db
    .selectFrom('certificates')
    .select(['serial', 'authorityId', 'revokedAt'])
    .where('serial', 'in', members(p.serials, dialect)),
);
