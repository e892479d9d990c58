// RFC 9810 §4.5. Replies are signed with a key that a CA certifies for CMP and nothing else, when it is first needed.
// Replicas share it, encrypted, through the database: OpenSSL 3.0 crashes if signers alternate within a transaction.
import { codeOf, KeywardError, messageOf } from '../errors.ts';
import type { SigningIdentity } from '../formats/cmp/protection.ts';
import { CmpError } from '../formats/cmp/status.ts';
import { MINUTE, SECOND } from '../formats/duration.ts';
import { generateKey } from '../formats/keys.ts';
import { privateKeyPem, readPrivateKey } from '../formats/private-key.ts';
import type { Authority } from '../issuer-info/issuer-info.ts';
import { isHalfSpent, serviceRequester } from '../operations/service-certificate.ts';
import type { Runtime } from '../runtime.ts';
import type { SecretBox } from '../secrets/secrets.ts';
import { findSigner, replaceSigner } from '../store/cmp.ts';
import { STORE_UNAVAILABLE } from '../store/store.ts';
import { intermediatesOf } from './authorities.ts';

type Delegate = (secrets: SecretBox) => Promise<SigningIdentity>;

export function createDelegates(runtime: Runtime): (authority: Authority) => Delegate {
  const byAuthority = new Map<string, Delegate>();
  return (authority) => {
    const delegate = byAuthority.get(authority.id) ?? keepDelegate(runtime, authority);
    byAuthority.set(authority.id, delegate);
    return delegate;
  };
}

function keepDelegate(runtime: Runtime, authority: Authority): Delegate {
  const { store, clock, log } = runtime;
  const authorityId = authority.id;
  function newApplicant() {
    const key = generateKey('p256');
    return { key, ask: serviceRequester(runtime, key, { purpose: 'cmp', authorityId }) };
  }
  let applicant: ReturnType<typeof newApplicant> | undefined;
  let held: { id: string; notAfter: number; identity: SigningIdentity } | undefined;
  let reviewing: Promise<void> | undefined;
  /** Even a stranger's error is signed, so messages must not be able to make us ask the worker without pause. */
  let restUntil = 0;

  async function load(secrets: SecretBox) {
    const shared = await findSigner(store, { authorityId });
    if (shared?.revokedAt !== null) held = undefined;
    else if (shared.id !== held?.id) {
      const key = readPrivateKey(Buffer.from(secrets.decrypt(shared.key, shared.id)), 'the CMP signer');
      const certificates = [shared, ...intermediatesOf(authority)].map(({ der }) => der);
      held = { id: shared.id, notAfter: shared.notAfter, identity: { certificates, key } };
    }
    return shared;
  }

  /** Of replicas that renew at once, one wins, and all then use its key. */
  async function review(secrets: SecretBox): Promise<void> {
    const shared = await load(secrets);
    if (shared && held && !isHalfSpent(shared, clock())) return;
    applicant ??= newApplicant();
    const row = await applicant.ask();
    if (!row) return;
    const pem = privateKeyPem(applicant.key);
    applicant = undefined;
    if ('kind' in row) throw new KeywardError(row.code, row.detail);
    const signer = { authorityId, certificateId: row.id, key: secrets.encrypt(pem, row.id) };
    await store.write((tx) => replaceSigner(tx, { ...signer, previous: shared?.id ?? '' }));
    await load(secrets);
  }

  async function reviewAndRest(secrets: SecretBox): Promise<void> {
    let rest = SECOND;
    await review(secrets).catch((error) => {
      log.warn({ event: 'cmp_certificate_error', ca: authorityId, error: messageOf(error) }, 'no CMP certificate');
      if (codeOf(error) !== STORE_UNAVAILABLE) rest = MINUTE;
    });
    restUntil = clock() + rest;
    reviewing = undefined;
  }

  const usable = () => (held && held.notAfter > clock() ? held.identity : undefined);

  return async (secrets) => {
    if (clock() >= restUntil) reviewing ??= reviewAndRest(secrets);
    if (!usable()) await reviewing;
    const identity = usable();
    if (identity) return identity;
    throw new CmpError('systemUnavail', 'the server has no certificate to sign replies with yet; try again later');
  };
}
