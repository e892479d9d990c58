import type { Certificate } from '../formats/x509.ts';
import type { Grant, IssuerBounds } from '../policy/decide.ts';
import type { Signer } from '../signers/signer.ts';

export interface Issued {
  kind: 'issued';
  der: Buffer;
  serial: string;
  notBefore: number;
  notAfter: number;
  authorityId: string;
}

/** "Turn this approved request into a certificate." */
export interface Signatory {
  bounds: IssuerBounds;
  issue(grant: Grant): Promise<Issued>;
}

/** A CA certificate whose key we hold, and whose CRL we therefore sign. */
export interface SigningAuthority extends Signatory {
  id: string;
  /** Its own certificate, then those above it. */
  chain: [Certificate, ...Certificate[]];
  signer: Signer;
}

/** An issuer's write side, which only the worker builds. */
export interface Issuer extends Signatory {
  /** The active one first. */
  authorities: SigningAuthority[];
  close(): Promise<void>;
}

/** A certificate failed the lint. Trying again would make the same one. */
export const LINT_FAILED = 'lint_failed';
