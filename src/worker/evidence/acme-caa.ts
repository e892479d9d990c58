import { deactivateAuthorization } from '../../store/authorizations.ts';
import type { AuthorizationRow } from '../../store/schema.ts';
import type { Store } from '../../store/store.ts';
import type { Case } from '../cases/case.ts';

/**
 * CAA can object to the method that validated a name (RFC 8657 §4). If that authorization stayed valid, every later
 * order would reuse it, and the client would never be offered another challenge.
 */
export function withdrawingOnCaa(checked: Case, proofs: AuthorizationRow[], store: Store): Case {
  return {
    ...checked,
    decide(now) {
      const proposal = checked.decide(now);
      if (proposal.kind === 'refused') return proposal;
      return {
        ...proposal,
        async screen(signal) {
          const refusal = await proposal.screen(signal);
          if (refusal?.code !== 'caa_refused') return refusal;
          const refused = proofs.filter((proof) => refusal.names?.some(({ name }) => name === proof.name));
          await store.write((tx) => Promise.all(refused.map(({ id }) => deactivateAuthorization(tx, { id }))));
          return refusal;
        },
      };
    },
  };
}
