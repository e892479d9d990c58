import type { Migration } from '../spelling.ts';

export type OperatorRole = 'viewer' | 'approver' | 'admin';

export interface OperatorRow {
  id: string;
  name: string;
  role: OperatorRole;
  /** 0 or 1. */
  disabled: number;
  /** Rises to void every pass that the operator holds. */
  epoch: number;
  /** The scrypt hash, encrypted, so that a front which reads the row has nothing to guess against. */
  password: string | null;
  /** The TOTP secret, and one that awaits its first code. Both are encrypted. */
  totp: string | null;
  nextTotp: string | null;
  /** The time step of the last code that was accepted. */
  totpStep: number;
  /** Hashes, separated by spaces. */
  recoveryCodes: string;
  /** The hash of a set-up link's token. */
  setUp: string | null;
  setUpExpiresAt: number | null;
  sso: string | null;
  /** The SHA-256 fingerprint of a client certificate. */
  certificate: string | null;
  seal: string;
}

/** A secret that stands for an operator: a browser's session, or an API token. */
export interface PassRow {
  id: string;
  hash: string;
  operatorId: string;
  epoch: number;
  /** How a session began, or `token`. */
  method: 'password' | 'sso' | 'token';
  /** The most that it may do, whatever its operator may. */
  role: OperatorRole;
  /** A token's name, or a browser's User-Agent. */
  label: string;
  address: string;
  expiresAt: number;
  /** Use moves this on, as far as `expiresAt`. */
  idleUntil: number;
  seal: string;
}

export interface AdminTables {
  operators: OperatorRow;
  passes: PassRow;
}

export const adminTables: Migration = ({ key, int }) => [
  `create table operators (id ${key} primary key, name ${key} not null unique, role text not null,
     disabled ${int} not null, epoch ${int} not null, password text, totp text, "nextTotp" text,
     "totpStep" ${int} not null, "recoveryCodes" text not null, "setUp" ${key}, "setUpExpiresAt" ${int},
     sso ${key}, certificate ${key}, seal text not null)`,

  `create table passes (id ${key} primary key, hash ${key} not null unique, "operatorId" ${key} not null,
     epoch ${int} not null, method text not null, role text not null, label text not null, address text not null,
     "expiresAt" ${int} not null, "idleUntil" ${int} not null, seal text not null)`,
  'create index passes_operator on passes ("operatorId")',
];
