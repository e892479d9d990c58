import type { Profile } from '../../config/config.ts';
import { KeywardError } from '../../errors.ts';
import { accountKey, acmePaths, readFinalize, readKeyChange } from '../../formats/acme.ts';
import { parseJson } from '../../formats/json.ts';
import { canonicalJwk, parseJws, thumbprint, verifyJws } from '../../formats/jws.ts';
import type { Name } from '../../formats/names.ts';
import { namesInCsr } from '../../policy/csr-names.ts';
import type { CertificateRequest } from '../../policy/decide.ts';
import { isSealed, statements } from '../../seals/seals.ts';
import { findAccount, keyChangesOf } from '../../store/accounts.ts';
import { findAuthorizations } from '../../store/authorizations.ts';
import { type AcmeEvidence, acmeEvidenceSchema } from '../../store/evidence.ts';
import type { RequestRow } from '../../store/schema.ts';
import type { Worker } from '../worker.ts';

const fault = (text: string) => new KeywardError('evidence_invalid', text);

/** The client's own key signed this CSR for this order, and this worker's seal says that key controls every name. */
export async function checkAcmeEvidence(
  row: RequestRow,
  profile: Profile,
  worker: Worker,
): Promise<CertificateRequest> {
  const evidence = parseJson(acmeEvidenceSchema, row.evidence, 'the evidence');
  const { accountId, template, notBefore, notAfter } = evidence;
  const key = accountKey(evidence.jwk);
  const jws = parseJws(evidence.jws);
  verifyJws(jws, key);
  // The order's id is the certificate's, so one signed request cannot be spent twice.
  if (!jws.header.url.endsWith(acmePaths.finalize(profile.name, row.id))) throw fault('it finalizes another order');
  if (!jws.header.kid?.endsWith(acmePaths.account(profile.name, accountId))) throw fault('another account signed it');
  const account = await findAccount(worker.store, { id: accountId });
  if (account?.status !== 'valid') throw fault('the account is not active');

  const csr = readFinalize(jws);
  if (csr.publicKey.spki.equals(key.spki)) throw fault("the CSR holds the account's own key");
  const names = namesInCsr(csr);
  await requireValidations(names, evidence, profile, worker);
  return { id: row.id, requester: `acme:${accountId}`, csr, names, template, notBefore, notAfter };
}

async function requireValidations(names: Name[], evidence: AcmeEvidence, profile: Profile, worker: Worker) {
  const rows = await findAuthorizations(worker.store, { ids: JSON.stringify(evidence.authorizationIds) });
  const now = worker.clock();
  const proofs = new Map(rows.map((row) => [row.name, row]));
  const provers = new Set<string | null>();
  for (const { value } of names) {
    const proof = proofs.get(value);
    const holds =
      proof?.status === 'valid' &&
      proof.accountId === evidence.accountId &&
      proof.expiresAt > now &&
      profile.challenges.some((offered) => offered === proof.challenge) &&
      isSealed(worker.sealKeys.worker, statements.validation(profile.name, proof), proof.seal);
    if (!holds) throw fault(`there is no current validation of ${value} for this account`);
    provers.add(proof.thumbprint);
  }
  provers.delete(thumbprint(evidence.jwk));
  if (provers.size > 0) await requireRollovers(provers, evidence, profile, worker);
}

/** Each earlier key that proved a name must have handed the account on, by signed rollovers, to the one that asks. */
async function requireRollovers(provers: Set<string | null>, evidence: AcmeEvidence, profile: Profile, worker: Worker) {
  const { accountId, jwk } = evidence;
  const predecessors = new Set<string | null>([thumbprint(jwk)]);
  const linked = () => [...provers].every((prover) => predecessors.has(prover));
  for (const { jws } of (await keyChangesOf(worker.store, { accountId })).reverse()) {
    const { account, oldKey, newKey } = readKeyChange(parseJws(jws));
    if (
      account.endsWith(acmePaths.account(profile.name, accountId)) &&
      predecessors.has(thumbprint(canonicalJwk(newKey)))
    ) {
      predecessors.add(thumbprint(canonicalJwk(oldKey)));
    }
    if (linked()) return;
  }
  throw fault('a name was validated for a key that never handed this account to the key that signed the request');
}
