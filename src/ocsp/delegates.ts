// RFC 6960 §4.2.2.2. A front answers with a key of its own, which each CA certifies for OCSP and nothing else. The key
// exists only in memory, and is certified when the first query comes.
import { KeywardError, messageOf } from '../errors.ts';
import { SECOND } from '../formats/duration.ts';
import { generateKey, publicKeyOf } from '../formats/keys.ts';
import { issuerMatcher, type Responder, responderKeyHash } from '../formats/ocsp.ts';
import { signWith } from '../formats/signature.ts';
import type { Authority } from '../issuer-info/issuer-info.ts';
import { isHalfSpent, serviceRequester } from '../operations/service-certificate.ts';
import type { Runtime } from '../runtime.ts';

export interface Delegate extends Responder {
  keyHash: Buffer;
  notAfter: number;
  isOurs: ReturnType<typeof issuerMatcher>;
}

/** Gives the delegate for a CA, or nothing while no worker has certified one. */
export type Delegates = (authority: Authority) => Promise<Delegate | undefined>;

export function createDelegates(runtime: Runtime): Delegates {
  const byAuthority = new Map<string, () => Promise<Delegate | undefined>>();
  return (authority) => {
    const current = byAuthority.get(authority.id) ?? keepDelegate(runtime, authority);
    byAuthority.set(authority.id, current);
    return current();
  };
}

function keepDelegate(runtime: Runtime, authority: Authority): () => Promise<Delegate | undefined> {
  const { clock, log } = runtime;
  const key = generateKey('p256');
  const algorithm = 'ecdsa-sha256';
  const constant = {
    algorithm,
    keyHash: responderKeyHash(publicKeyOf(key)),
    isOurs: issuerMatcher(authority.certificate),
    sign: (data: Buffer) => signWith(key, algorithm, data),
  } as const;
  const ask = serviceRequester(runtime, key, { purpose: 'ocsp', authorityId: authority.id });
  let held: (Delegate & { notBefore: number }) | undefined;
  let renewing: Promise<void> | undefined;
  /** Queries come from anyone, so they must not be able to make us ask the worker without pause. */
  let restUntil = 0;

  async function renew(): Promise<void> {
    let rest = SECOND;
    try {
      const result = await ask();
      if (result) rest = 60 * SECOND;
      if (result && 'kind' in result) throw new KeywardError(result.code, result.detail);
      if (result)
        held = { ...constant, certificate: result.der, notBefore: result.notBefore, notAfter: result.notAfter };
    } catch (error) {
      log.warn({ event: 'ocsp_certificate_error', ca: authority.id, error: messageOf(error) }, 'no OCSP certificate');
    }
    restUntil = clock() + rest;
    renewing = undefined;
  }

  const usable = () => (held && held.notAfter > clock() ? held : undefined);

  return async () => {
    if ((!held || isHalfSpent(held, clock())) && clock() >= restUntil) renewing ??= renew();
    if (!usable()) await renewing;
    return usable();
  };
}
