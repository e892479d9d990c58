import { audit } from '../audit/audit.ts';
import { KeywardError } from '../errors.ts';
import { revocationReasons } from '../formats/crl.ts';
import { canonicalJwk, thumbprint } from '../formats/jws.ts';
import { keyHash } from '../formats/keys.ts';
import type { leafReasons } from '../formats/revocation-reasons.ts';
import { parseSshCertificate } from '../formats/ssh-certificate.ts';
import { type SshPublicKey, sshFingerprint, sshKeyOf } from '../formats/ssh-public-key.ts';
import { parseCertificate } from '../formats/x509.ts';
import { voided } from '../seals/seals.ts';
import { revokeAccountsWithKey } from '../store/accounts.ts';
import { countRevocation, findAuthority } from '../store/authorities.ts';
import {
  blockKey,
  type CertificateSummary,
  certificateBytes,
  certificateSeal,
  markRevoked,
  setCertificateSeal,
  setRevocationReason,
} from '../store/certificates.ts';
import { awaitJob, enqueue, findJob } from '../store/jobs.ts';
import { searchCertificates } from '../store/search/certificates.ts';
import { touchKrl } from '../store/ssh.ts';
import type { Transaction } from '../store/store.ts';
import { takeTurn } from '../store/turns.ts';
import { validAccountsWithKey } from '../store/withdrawals.ts';
import { certificateBySerial } from './inventory.ts';
import { hasWorker, type Session } from './session.ts';

export interface Revocation {
  reason: (typeof leafReasons)[number];
  actor: string;
  /** Whether the caller is an operator, or signed with the certificate's key. Nobody else can have that key barred. */
  speaksForKey: boolean;
  traceId?: string;
}

/** A compromised key gets no certificate by any protocol, runs no account, and is listed in the KRL. */
export async function barKey(tx: Transaction, sshKey: SshPublicKey, actor: string, now: number): Promise<boolean> {
  if (!(await blockKey(tx, { keyHash: keyHash(sshKey.key), sshFingerprint: sshFingerprint(sshKey) }))) return false;
  const key = { thumbprint: thumbprint(canonicalJwk(sshKey.key)) };
  for (const { id, profile } of await validAccountsWithKey(tx, key)) {
    const detail = { account: id, reason: 'keyCompromise' };
    await audit(tx, now, { event: 'account_deactivated', actor, profile, detail });
  }
  await revokeAccountsWithKey(tx, key);
  await touchKrl(tx, now);
  return true;
}

async function barKeyOf(tx: Transaction, id: string, actor: string, now: number): Promise<boolean> {
  const row = await certificateBytes(tx, { id });
  if (!row) return false;
  return barKey(
    tx,
    row.protocol === 'ssh' ? parseSshCertificate(row.der).publicKey : sshKeyOf(parseCertificate(row.der).publicKey),
    actor,
    now,
  );
}

/** So that clearing `revokedAt` does not bring the certificate back as a credential. */
async function voidSeal(tx: Transaction, id: string): Promise<void> {
  const row = await certificateSeal(tx, { id });
  if (row) await setCertificateSeal(tx, { id, seal: voided(row.seal) });
}

/**
 * Every protocol revokes through here. It needs no key, so it holds even while no worker runs. Returns nothing if
 * there was nothing new to say, and otherwise the job that will publish it, which SSH does not need.
 */
export async function recordRevocation(
  tx: Transaction,
  row: CertificateSummary,
  revocation: Revocation,
  now: number,
): Promise<{ jobId?: string } | undefined> {
  const { reason, actor, speaksForKey, traceId } = revocation;
  const { id, serial, profile, authorityId } = row;
  const change = { id, now, reason: revocationReasons[reason] };
  const compromised = reason === 'keyCompromise' && speaksForKey;
  // Two reports of one key would each lock a certificate that the other goes on to revoke.
  if (compromised) await takeTurn(tx, `compromised key ${row.keyHash}`);
  const revoked = await markRevoked(tx, change);
  if (revoked) await voidSeal(tx, id);
  // A compromise that comes to light after a revocation must still be recorded.
  const reasonChanged = compromised && (await setRevocationReason(tx, change));
  const barred = compromised && (await barKeyOf(tx, id, actor, now));
  if (!revoked && !reasonChanged && !barred) return undefined;

  const detail = {
    reason,
    names: row.names.split(' '),
    ca: authorityId,
    barred_key: compromised ? row.keyHash : undefined,
  };
  await audit(tx, now, { event: 'certificate_revoked', actor, profile, serial, detail });
  if (barred) await revokeOthersWithKey(tx, row.keyHash, revocation, now);
  if (row.protocol === 'ssh') {
    await touchKrl(tx, now);
    return {};
  }
  const outside = (await findAuthority(tx, { id: authorityId }))?.status === 'outside';
  if (!outside) await countRevocation(tx, { id: authorityId });
  const job = outside
    ? ({ kind: 'forward-revocation', subject: id } as const)
    : ({ kind: 'publish-crl', subject: authorityId } as const);
  return { jobId: await enqueue(tx, { ...job, resource: authorityId, traceId }, now) };
}

/** In the commit that bars the key. It misses a certificate that is still being signed, or is concealed. */
async function revokeOthersWithKey(tx: Transaction, keyHash: string, revocation: Revocation, now: number) {
  for await (const rows of searchCertificates(tx, { keyHash, status: 'valid' }, now)) {
    for (const row of rows) await recordRevocation(tx, row, { ...revocation, speaksForKey: false }, now);
  }
}

const PUBLISH_WAIT_MS = 5000;

/** `published` says whether the CRL, or the outside CA, has it yet. If not, it will as soon as a worker can sign. */
export async function revokeCertificate(session: Session, serial: string, reason: Revocation['reason']) {
  const { store, clock, actor } = session;
  const row = await certificateBySerial(session, serial);
  const recorded = await store.write((tx) => recordRevocation(tx, row, { reason, actor, speaksForKey: true }, clock()));
  if (!recorded) throw new KeywardError('already_revoked', `the certificate ${row.serial} is already revoked`);
  const { jobId } = recorded;
  const worker = await hasWorker(session);
  if (worker && jobId) await awaitJob(store, jobId, PUBLISH_WAIT_MS);
  const published = !(jobId && (await findJob(store, { id: jobId })));
  return { certificate: await certificateBySerial(session, serial), published, worker };
}
