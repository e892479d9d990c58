// The one path to a certificate, for every protocol: evidence, policy, screening, then build, lint and sign.

import { keyHash } from '../formats/keys.ts';
import type { Issued } from '../issuers/issuer.ts';
import { decide, type Grant } from '../policy/decide.ts';
import type { Refusal } from '../policy/refusal.ts';
import { checkNotCompromised } from '../store/certificates.ts';
import type { RequestRow } from '../store/schema.ts';
import type { Case } from './evidence/case.ts';
import { checkEvidence } from './evidence/check.ts';
import { declareIntent } from './intent.ts';
import type { Job } from './jobs/job.ts';
import type { Worker } from './worker.ts';

/** A refusal has no case when the evidence did not hold, and so nobody is known to have asked. */
export type Outcome = (Issued & { case: Case; template: string }) | (Refusal & { case?: Case });

/** Nothing leaves the worker from here: the caller first commits the outcome with its audit record. */
export async function runPipeline(row: RequestRow, job: Job, worker: Worker): Promise<Outcome> {
  const checked = await checkEvidence(row, worker);
  if (checked.kind === 'refused') return checked;
  const { request, policy, issuer } = checked;

  const compromised = await checkNotCompromised(worker.store, keyHash(request.publicKey));
  const decision = compromised ?? decide(request, policy, issuer.bounds, worker.clock());
  if (decision.kind !== 'approved') return { ...decision, case: checked };

  const occasion = {
    signal: job.signal,
    deadline: row.expiresAt,
    declareIntent: () => declareIntent(row, checked, worker),
  };
  const result = (await screen(row, checked, decision, job, worker)) ?? (await issuer.issue(decision, occasion));
  return result.kind === 'issued'
    ? { ...result, case: checked, template: decision.terms.template.name }
    : { ...result, case: checked };
}

async function screen(row: RequestRow, { request, caller, profile }: Case, { terms }: Grant, job: Job, worker: Worker) {
  for (const { check } of worker.screens.get(profile ?? '') ?? []) {
    const { requester, names, limitation } = request;
    const about = { protocol: row.protocol, template: terms.template.name, credential: limitation?.credential };
    const finding = await check({ requester, names, ...about, ...caller }, job.signal);
    // A check that our own stop cut short says nothing about the request.
    job.signal.throwIfAborted();
    if (finding) return finding;
  }
  return undefined;
}
