import { change, selectOne } from './statement.ts';

export const certificateSeal = selectOne((db, p: { id: string }) =>
  db.selectFrom('certificates').select('seal').where('id', '=', p.id),
);

export const setCertificateSeal = change((db, p: { id: string; seal: string }) =>
  db.updateTable('certificates').set({ seal: p.seal }).where('id', '=', p.id),
);
