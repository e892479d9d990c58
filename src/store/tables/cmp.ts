import type { Migration } from '../spelling.ts';

export type CmpTables = Record<never, never>;

export const cmpTables: Migration = () => [];
