import type { Protocol } from '../schema.ts';
import type { Migration } from '../spelling.ts';

/** An issuance or a revocation that the worker has yet to index and count. */
export interface BacklogRow {
  change: 'issued' | 'revoked';
  /** The certificate's. */
  id: string;
  at: number;
}

export interface SearchTables {
  backlog: BacklogRow;
  /** Some row whose id was made from `time` to `time + length` has the term. */
  terms: { segment: number; term: string; time: number; length: number };
  segments: { id: number; protocol: Protocol; size: number; oldest: number; newest: number };
  tallies: { kind: 'issued' | 'refused' | 'revoked' | 'expiry_day' | 'expiry_minute'; time: number; count: number };
  /** How far each of the worker's recurring tasks has got. */
  marks: { name: string; time: number };
}

/** No index on `certificates` or `audit` here takes an entry for an ordinary issuance. */
export const searchTables: Migration = ({ key, int, clustered }) => [
  `create table backlog (change ${key} not null, id ${key} not null, at ${int} not null, primary key (change, id))
     ${clustered}`,
  `create table terms (segment ${int} not null, term ${key} not null, time ${int} not null, length ${int} not null,
     primary key (segment, term, time, length)) ${clustered}`,
  `create table segments (id ${int} primary key, protocol text not null, size ${int} not null,
     oldest ${int} not null, newest ${int} not null)`,
  `create table tallies (kind ${key} not null, time ${int} not null, count ${int} not null, primary key (kind, time))
     ${clustered}`,
  `create table marks (name ${key} primary key, time ${int} not null) ${clustered}`,

  'create index certificates_revoked_id on certificates (id) where "revokedAt" is not null',
  'create index certificates_concealed on certificates (id) where concealed = 1',
  `create index audit_event on audit (event, id) where event != 'certificate_issued'`,
  // Cut short, because PostgreSQL refuses a row whose index entry is too large.
  `create index audit_actor on audit (substr(actor, 1, 200), id) where event != 'certificate_issued'`,
  `create index audit_serial on audit (serial, id) where event != 'certificate_issued' and serial is not null`,
];
