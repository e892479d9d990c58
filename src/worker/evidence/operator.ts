import { KeywardError } from '../../errors.ts';
import { parseCsr } from '../../formats/csr.ts';
import { parseJson } from '../../formats/json.ts';
import { parseName } from '../../formats/names.ts';
import type { CertificateRequest } from '../../policy/decide.ts';
import { isSealed, statements } from '../../seals/seals.ts';
import { operatorEvidenceSchema } from '../../store/evidence.ts';
import type { RequestRow } from '../../store/schema.ts';
import type { Worker } from '../worker.ts';

/** An operator needs no challenge: the seal shows that one asked for exactly this. */
export function checkOperatorEvidence(row: RequestRow, { sealKeys }: Worker): CertificateRequest {
  if (!isSealed(sealKeys.operator, statements.operatorRequest(row), row.seal)) {
    throw new KeywardError('evidence_invalid', "it does not bear an operator's seal");
  }
  const {
    operator,
    csr: base64,
    names,
    template,
    lifetime,
  } = parseJson(operatorEvidenceSchema, row.evidence, 'the evidence');
  const csr = parseCsr(Buffer.from(base64, 'base64'));
  return {
    id: row.id,
    requester: operator,
    csr,
    publicKey: csr.publicKey,
    names: names.map(parseName),
    template,
    lifetime,
  };
}
