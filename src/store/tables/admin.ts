import type { Migration } from '../spelling.ts';

export type AdminTables = Record<never, never>;

export const adminTables: Migration = () => [];
