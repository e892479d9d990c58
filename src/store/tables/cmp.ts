import type { Migration } from '../spelling.ts';

export interface CmpTransactionRow {
  key: string;
  credential: string;
  revision: number;
  /** 0 or 1. */
  open: number;
  dueAt: number;
  /** The request that it has stored, if any. */
  requestId: string | null;
  /** JSON, in the CMP server's own form. */
  state: string;
}

export interface CmpTables {
  cmp_transactions: CmpTransactionRow;
  /** How many transactions are open, so that a limit costs no scan. The empty credential is the total. */
  cmp_open: { credential: string; count: number };
  /** What signs replies under each CA. The key is encrypted for the cmp role. */
  cmp_signers: { authorityId: string; certificateId: string; key: string };
}

export const cmpTables: Migration = ({ key, int, clustered }) => [
  `create table cmp_transactions (key ${key} primary key, credential ${key} not null, revision ${int} not null,
     open ${int} not null, "dueAt" ${int} not null, "requestId" ${key}, state text not null)`,
  'create index cmp_transactions_due on cmp_transactions (open, "dueAt")',
  `create table cmp_open (credential ${key} primary key, count ${int} not null) ${clustered}`,
  `create table cmp_signers ("authorityId" ${key} primary key, "certificateId" ${key} not null, key text not null)`,
  // See `cmpRequestId`. Certificates are never deleted, so this outlasts every clean-up.
  `create unique index certificates_cmp_once on certificates (substr(id, 13)) where protocol = 'cmp'`,
];
