// RFC 9810 §4.5. Replies are signed with a key that exists only in this process's memory, and that a CA certifies for
// CMP and nothing else when it is first needed.
import { KeywardError, messageOf } from '../errors.ts';
import type { SigningIdentity } from '../formats/cmp/protection.ts';
import { CmpError } from '../formats/cmp/status.ts';
import { MINUTE, SECOND } from '../formats/duration.ts';
import { generateKey } from '../formats/keys.ts';
import type { Authority } from '../issuer-info/issuer-info.ts';
import { isHalfSpent, serviceRequester } from '../operations/service-certificate.ts';
import type { Runtime } from '../runtime.ts';
import { findCertificate } from '../store/certificates.ts';
import type { CertificateRow } from '../store/schema.ts';
import { intermediatesOf } from './authorities.ts';

type Delegate = () => Promise<SigningIdentity>;

export function createDelegates(runtime: Runtime): (authority: Authority) => Promise<SigningIdentity> {
  const byAuthority = new Map<string, Delegate>();
  return (authority) => {
    const delegate = byAuthority.get(authority.id) ?? keepDelegate(runtime, authority);
    byAuthority.set(authority.id, delegate);
    return delegate();
  };
}

function keepDelegate(runtime: Runtime, authority: Authority): Delegate {
  const { store, clock, log } = runtime;
  function newApplicant() {
    const key = generateKey('p256');
    return { key, ask: serviceRequester(runtime, key, { purpose: 'cmp', authorityId: authority.id }) };
  }
  let applicant = newApplicant();
  let held: { row: CertificateRow; identity: SigningIdentity } | undefined;
  let reviewing: Promise<void> | undefined;
  /** Even a stranger's error is signed, so messages must not be able to make us ask the worker without pause. */
  let restUntil = 0;

  /** Returns how long to rest. */
  async function review(): Promise<number> {
    if (held && (await findCertificate(store, { id: held.row.id }))?.revokedAt !== null) held = undefined;
    if (held && !isHalfSpent(held.row, clock())) return MINUTE;
    const row = await applicant.ask();
    if (!row) return SECOND;
    if ('kind' in row) throw new KeywardError(row.code, row.detail);
    const certificates = [row, ...intermediatesOf(authority)].map(({ der }) => der);
    held = { row, identity: { certificates, key: applicant.key } };
    applicant = newApplicant();
    return MINUTE;
  }

  async function reviewAndRest(): Promise<void> {
    const rest = await review().catch((error) => {
      log.warn({ event: 'cmp_certificate_error', ca: authority.id, error: messageOf(error) }, 'no CMP certificate');
      return MINUTE;
    });
    restUntil = clock() + rest;
    reviewing = undefined;
  }

  const usable = () => (held && held.row.notAfter > clock() ? held.identity : undefined);

  return async () => {
    if (clock() >= restUntil) reviewing ??= reviewAndRest();
    if (!usable()) await reviewing;
    const identity = usable();
    if (identity) return identity;
    throw new CmpError('systemUnavail', 'the server has no certificate to sign replies with yet; try again later');
  };
}
