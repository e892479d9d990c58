import type { Signatory } from '../../issuers/issuer.ts';
import type { CertificateRequest } from '../../policy/decide.ts';
import type { Policy } from '../../policy/rules.ts';
import type { Applicant } from '../../screening/applicant.ts';

/** What a protocol's evidence shows. */
export interface Claim {
  request: CertificateRequest;
  caller?: Pick<Applicant, 'address' | 'accountUrl' | 'methods'>;
}

/** A claim, with the rules and the issuer that it falls under. */
export interface Case extends Claim {
  kind: 'checked';
  profile: string | null;
  policy: Policy;
  issuer: Signatory;
}
