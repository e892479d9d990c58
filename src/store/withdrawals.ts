// Reads for what a revocation takes away, and for the check that it has stayed away.
import { literal, members, selectAll, selectOne } from './statement.ts';

export const validAccountsWithKey = selectAll((db, p: { thumbprint: string }) =>
  db
    .selectFrom('accounts')
    .select(['id', 'profile'])
    .where('thumbprint', '=', p.thumbprint)
    .where('status', '=', literal('valid')),
);

export const barredKey = selectOne((db, p: { keyHash: string }) =>
  db.selectFrom('blocked_keys').select('sshFingerprint').where('keyHash', '=', p.keyHash),
);

/** `serials` is a JSON array. */
export const inventoryStates = selectAll((db, p: { serials: string }, dialect) =>
  db
    .selectFrom('certificates')
    .select(['id', 'protocol', 'serial', 'authorityId', 'notAfter', 'revokedAt'])
    .where('serial', 'in', members(p.serials, dialect)),
);
