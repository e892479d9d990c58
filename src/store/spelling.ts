import type { Dialect } from './store.ts';

/** The column types that the two databases spell differently. Ids are compared as bytes in both. */
export const spellings = {
  sqlite: { key: 'text', int: 'integer', bytes: 'blob', clustered: 'without rowid' },
  postgres: { key: 'text collate "C"', int: 'bigint', bytes: 'bytea', clustered: '' },
};

export type Migration = (spelling: (typeof spellings)[Dialect], dialect: Dialect) => string[];
