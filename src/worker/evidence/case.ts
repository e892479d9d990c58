import type { CertificateRequest } from '../../policy/decide.ts';
import type { Policy } from '../../policy/rules.ts';

/** A request whose evidence holds, with the rules and the issuer that it falls under. */
export interface Case {
  kind: 'checked';
  request: CertificateRequest;
  profile: string | null;
  policy: Policy;
  issuer: string;
}
