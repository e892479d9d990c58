import type { Migration } from '../spelling.ts';

export type SearchTables = Record<never, never>;

export const searchTables: Migration = () => [];
