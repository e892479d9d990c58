import { audit } from '../audit/audit.ts';
import { keyHash } from '../formats/keys.ts';
import { type SshPublicKey, sshFingerprint } from '../formats/ssh-public-key.ts';
import { type CertificateFilter, searchCertificates } from '../store/certificates.ts';
import { listingOf } from './inventory.ts';
import { barKey, type Revocation, recordRevocation } from './revoke.ts';
import type { Session } from './session.ts';

/** Revokes every valid certificate that matches. Returns them, a page at a time. */
export async function* revokeMatching(
  { store, clock, actor }: Session,
  filter: CertificateFilter,
  reason: Revocation['reason'],
) {
  const now = clock();
  for await (const rows of searchCertificates(store, { ...filter, status: 'valid' }, now)) {
    await store.write(async (tx) => {
      for (const row of rows) await recordRevocation(tx, row, { reason, actor, speaksForKey: true }, now);
    });
    yield rows.map((row) => ({ ...listingOf({ ...row, revokedAt: now }, now), revocation_reason: reason }));
  }
}

/** Lists the key itself in the KRL, bars it from every protocol, and revokes the certificates that it has. */
export async function* revokeSshKey(session: Session, key: SshPublicKey) {
  const { store, clock, actor } = session;
  await store.write(async (tx) => {
    if (!(await barKey(tx, key, clock()))) return;
    await audit(tx, clock(), {
      event: 'key_barred',
      actor,
      profile: null,
      detail: { key: keyHash(key.key), ssh_key: sshFingerprint(key) },
    });
  });
  yield* revokeMatching(session, { keyHash: keyHash(key.key) }, 'keyCompromise');
}
