// How a front gets a certificate for a key of its own. It can only ask: the worker chooses what the certificate says.
import type { KeyObject } from 'node:crypto';
import { createCsr } from '../formats/csr.ts';
import { HOUR } from '../formats/duration.ts';
import type { Refusal } from '../policy/refusal.ts';
import type { Runtime } from '../runtime.ts';
import { findCertificate } from '../store/certificates.ts';
import type { ServiceEvidence } from '../store/evidence.ts';
import { newId } from '../store/ids.ts';
import { awaitJob } from '../store/jobs.ts';
import { refusalOf, requestOutcome, submitRequest } from '../store/requests.ts';
import type { CertificateRow } from '../store/schema.ts';
import { hasWorker } from './session.ts';

const WAIT_MS = 5000;

export function isHalfSpent(
  { notBefore, notAfter }: Pick<CertificateRow, 'notBefore' | 'notAfter'>,
  now: number,
): boolean {
  return now >= (notBefore + notAfter) / 2;
}

/**
 * Returns a function that asks for a certificate. It gives nothing while the request waits for a worker, and asking
 * again then follows up that same request, so that they do not pile up.
 */
export function serviceRequester(runtime: Runtime, key: KeyObject, purpose: Omit<ServiceEvidence, 'csr'>) {
  const { store, clock } = runtime;
  let waiting: { id: string; jobId: string } | undefined;

  async function submit() {
    const now = clock();
    const id = newId(now);
    const evidence = JSON.stringify({
      ...purpose,
      csr: createCsr(key, []).toString('base64'),
    } satisfies ServiceEvidence);
    const request = { id, protocol: 'service', profile: null, evidence, seal: null, expiresAt: now + HOUR } as const;
    return { id, jobId: await store.write((tx) => submitRequest(tx, request, now)) };
  }

  return async (): Promise<CertificateRow | Refusal | undefined> => {
    waiting ??= await submit();
    const { id, jobId } = waiting;
    if (await hasWorker(runtime)) await awaitJob(store, jobId, WAIT_MS);
    const outcome = await requestOutcome(store, { id });
    if (outcome?.status === 'pending') return undefined;
    waiting = undefined;
    return (outcome && refusalOf(outcome)) ?? findCertificate(store, { id });
  };
}
