import type { Migration } from '../spelling.ts';

export type NotificationTables = Record<never, never>;

export const notificationTables: Migration = () => [];
