import { KeywardError } from '../../errors.ts';
import { quote } from '../../formats/text.ts';
import { type Refusal, refuse } from '../../policy/refusal.ts';
import type { RequestRow } from '../../store/schema.ts';
import { STORE_UNAVAILABLE } from '../../store/store.ts';
import { issuerNamed, type Worker } from '../worker.ts';
import { checkAcmeEvidence } from './acme.ts';
import type { Case } from './case.ts';
import { checkOperatorEvidence } from './operator.ts';
import { checkServiceEvidence } from './service.ts';

/** These say nothing about the request, which waits until they are mended. */
const OUR_FAULTS = [STORE_UNAVAILABLE, 'file_error'];

/** A front wrote this row, and may have written anything. Only what is signed or sealed gets past here. */
export async function checkEvidence(row: RequestRow, worker: Worker): Promise<Case | Refusal> {
  if (row.expiresAt <= worker.clock()) return refuse('evidence_refused', 'the request expired before a worker took it');
  try {
    return await check(row, worker);
  } catch (error) {
    if (!(error instanceof KeywardError) || OUR_FAULTS.includes(error.code)) throw error;
    return refuse('evidence_refused', `the request does not hold up: ${error.message}`);
  }
}

async function check(row: RequestRow, worker: Worker): Promise<Case> {
  if (row.protocol === 'service') return checkServiceEvidence(row, worker);
  const profile = worker.config.profiles.get(row.profile ?? '');
  if (!profile) throw new KeywardError('profile_unknown', `the worker has no profile ${quote(row.profile ?? '')}`);
  const issuer = issuerNamed(worker, profile.issuer);
  const under = { kind: 'checked', profile: profile.name, policy: profile.policy, issuer } as const;
  switch (row.protocol) {
    case 'acme':
      return { ...under, ...(await checkAcmeEvidence(row, profile, worker)) };
    case 'operator':
      return { ...under, request: checkOperatorEvidence(row, worker) };
    default:
      throw new KeywardError('evidence_invalid', 'its protocol is unknown');
  }
}
