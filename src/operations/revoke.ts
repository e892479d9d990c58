import { audit } from '../audit/audit.ts';
import { KeywardError } from '../errors.ts';
import { type RevocationReason, revocationReasons } from '../formats/crl.ts';
import { canonicalJwk, thumbprint } from '../formats/jws.ts';
import { parseCertificate } from '../formats/x509.ts';
import { revokeAccountsWithKey } from '../store/accounts.ts';
import { countRevocation, findAuthority } from '../store/authorities.ts';
import { blockKey, markRevoked, setRevocationReason } from '../store/certificates.ts';
import { awaitJob, enqueue, findJob } from '../store/jobs.ts';
import type { CertificateRow } from '../store/schema.ts';
import type { Transaction } from '../store/store.ts';
import { certificateBySerial } from './inventory.ts';
import { hasWorker, type Session } from './session.ts';

/** The reasons that can apply to a certificate that is not a CA's. A hold is left out: revocation here is final. */
export const leafReasons = [
  'unspecified',
  'keyCompromise',
  'affiliationChanged',
  'superseded',
  'cessationOfOperation',
  'privilegeWithdrawn',
] as const satisfies RevocationReason[];

export interface Revocation {
  reason: (typeof leafReasons)[number];
  actor: string;
  /** Whether the caller's word on the key counts. Someone who only controls the names cannot have a key barred. */
  speaksForKey: boolean;
  traceId?: string;
}

/**
 * Every protocol revokes through here. It needs no key, so it holds even while no worker runs. Returns the job that
 * will publish it, or nothing if there was nothing new to say.
 */
export async function recordRevocation(tx: Transaction, row: CertificateRow, revocation: Revocation, now: number) {
  const { reason, actor, speaksForKey, traceId } = revocation;
  const change = { id: row.id, now, reason: revocationReasons[reason] };
  const compromised = reason === 'keyCompromise' && speaksForKey;
  const revoked = await markRevoked(tx, change);
  // A compromise that comes to light after a revocation must still be recorded.
  const reasonChanged = compromised && (await setRevocationReason(tx, change));
  const blocked = compromised && (await blockKey(tx, { keyHash: row.keyHash, serial: row.serial }));
  if (!revoked && !reasonChanged && !blocked) return undefined;

  const detail = { reason, names: row.names.split(' '), ca: row.authorityId };
  await audit(tx, now, { event: 'certificate_revoked', actor, profile: row.profile, serial: row.serial, detail });
  if (blocked)
    await revokeAccountsWithKey(tx, { thumbprint: thumbprint(canonicalJwk(parseCertificate(row.der).publicKey)) });
  const authority = await findAuthority(tx, { id: row.authorityId });
  if (authority?.status === 'outside') {
    return enqueue(tx, { kind: 'forward-revocation', subject: row.id, resource: row.authorityId, traceId }, now);
  }
  await countRevocation(tx, { id: row.authorityId });
  return enqueue(tx, { kind: 'publish-crl', subject: row.authorityId, resource: row.authorityId, traceId }, now);
}

const PUBLISH_WAIT_MS = 5000;

/** `published` says whether the CRL, or the outside CA, has it yet. If not, it will as soon as a worker can sign. */
export async function revokeCertificate(session: Session, serial: string, reason: Revocation['reason']) {
  const { store, clock, actor } = session;
  const row = await certificateBySerial(session, serial);
  const jobId = await store.write((tx) => recordRevocation(tx, row, { reason, actor, speaksForKey: true }, clock()));
  if (!jobId) throw new KeywardError('already_revoked', `the certificate ${row.serial} is already revoked`);
  const worker = await hasWorker(session);
  if (worker) await awaitJob(store, jobId, PUBLISH_WAIT_MS);
  const published = !(await findJob(store, { id: jobId }));
  return { certificate: await certificateBySerial(session, serial), published, worker };
}
