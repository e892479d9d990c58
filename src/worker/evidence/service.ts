import { SELF } from '../../audit/audit.ts';
import { DEFAULT_ISSUER } from '../../config/config.ts';
import { KeywardError } from '../../errors.ts';
import { parseCsr } from '../../formats/csr.ts';
import { parseJson } from '../../formats/json.ts';
import { parsePattern } from '../../policy/patterns.ts';
import type { Policy } from '../../policy/rules.ts';
import { serviceEvidenceSchema } from '../../store/evidence.ts';
import type { RequestRow } from '../../store/schema.ts';
import type { Worker } from '../worker.ts';
import type { Case } from './case.ts';

/** Any front may ask for a listener's certificate, and chooses nothing about it but the key. */
export function checkServiceEvidence(row: RequestRow, { config }: Worker): Case {
  const { purpose, csr } = parseJson(serviceEvidenceSchema, row.evidence, 'the evidence');
  const { tls, tls_cert, tls_names: names, tls_lifetime: lifetime } = config.server;
  if (!tls || tls_cert !== undefined) {
    throw new KeywardError('evidence_invalid', "the worker's configuration has no listener that the CA certifies");
  }
  const policy: Policy = {
    allow: names.map(({ value }) => parsePattern(value)),
    deny: [],
    wildcards: true,
    maxNames: names.length,
    keyTypes: ['p256'],
    minRsaBits: 2048,
    templates: [{ name: purpose, description: purpose, purposes: ['serverAuth'], lifetime, maxLifetime: lifetime }],
  };
  const request = { id: row.id, requester: SELF, csr: parseCsr(Buffer.from(csr, 'base64')), names };
  return { kind: 'checked', request, profile: null, policy, issuer: DEFAULT_ISSUER };
}
