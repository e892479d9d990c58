import { KeywardError } from '../../errors.ts';
import { quote } from '../../formats/text.ts';
import { type Refusal, refuse } from '../../policy/refusal.ts';
import type { RequestRow } from '../../store/schema.ts';
import { STORE_UNAVAILABLE } from '../../store/store.ts';
import type { Worker } from '../worker.ts';
import { checkAcmeEvidence } from './acme.ts';
import type { Case } from './case.ts';
import { checkOperatorEvidence } from './operator.ts';
import { checkServiceEvidence } from './service.ts';

/** A front wrote this row, and may have written anything. Only what is signed or sealed gets past here. */
export async function checkEvidence(row: RequestRow, worker: Worker): Promise<Case | Refusal> {
  if (row.expiresAt <= worker.clock()) return refuse('evidence_refused', 'the request expired before a worker took it');
  try {
    return await check(row, worker);
  } catch (error) {
    if (!(error instanceof KeywardError) || error.code === STORE_UNAVAILABLE) throw error;
    return refuse('evidence_refused', `the request does not hold up: ${error.message}`);
  }
}

async function check(row: RequestRow, worker: Worker): Promise<Case> {
  if (row.protocol === 'service') return checkServiceEvidence(row, worker);
  const profile = worker.config.profiles.get(row.profile ?? '');
  if (!profile) throw new KeywardError('profile_unknown', `the worker has no profile ${quote(row.profile ?? '')}`);
  const under = { kind: 'checked', profile: profile.name, policy: profile.policy, issuer: profile.issuer } as const;
  switch (row.protocol) {
    case 'acme':
      return { ...under, request: await checkAcmeEvidence(row, profile, worker) };
    case 'operator':
      return { ...under, request: checkOperatorEvidence(row, worker) };
    default:
      throw new KeywardError('evidence_invalid', 'its protocol is unknown');
  }
}
