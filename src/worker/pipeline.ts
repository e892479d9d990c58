// The one path to a certificate, for every protocol: evidence, policy, then build, lint and sign.
import { codeOf, KeywardError, messageOf } from '../errors.ts';
import { keyHash } from '../formats/keys.ts';
import { type Issued, LINT_FAILED } from '../issuers/issuer.ts';
import { decide } from '../policy/decide.ts';
import { type Refusal, refuse } from '../policy/refusal.ts';
import { checkNotCompromised } from '../store/certificates.ts';
import type { RequestRow } from '../store/schema.ts';
import type { Case } from './evidence/case.ts';
import { checkEvidence } from './evidence/check.ts';
import type { Worker } from './worker.ts';

/** A refusal has no case when the evidence did not hold, and so nobody is known to have asked. */
export type Outcome = (Issued & { case: Case; template: string }) | (Refusal & { case?: Case });

/** Nothing leaves the worker from here: the caller first commits the outcome with its audit record. */
export async function runPipeline(row: RequestRow, worker: Worker): Promise<Outcome> {
  const checked = await checkEvidence(row, worker);
  if (checked.kind === 'refused') return checked;
  return { ...(await issue(checked, worker)), case: checked };
}

async function issue({ request, policy, issuer: issuerName }: Case, worker: Worker) {
  const issuer = worker.issuers.get(issuerName);
  if (!issuer) throw new KeywardError('ca_missing', `this worker has no issuer "${issuerName}"`);

  const compromised = await checkNotCompromised(worker.store, keyHash(request.csr.publicKey));
  const decision = compromised ?? decide(request, policy, issuer.bounds, worker.clock());
  if (decision.kind !== 'approved') return decision;

  try {
    return { ...(await issuer.issue(decision)), template: decision.terms.template.name };
  } catch (error) {
    if (codeOf(error) === LINT_FAILED) return refuse('issuance_failed', messageOf(error));
    throw error;
  }
}
