import { fingerprint, parseCertificate } from '../formats/x509.ts';
import { formatDn } from '../formats/x509-name.ts';
import { createIssuerInfo } from '../issuer-info/issuer-info.ts';
import type { CertificateRow } from '../store/schema.ts';
import { listingOf } from './inventory.ts';
import type { Session } from './session.ts';

/** The inventory's row, what the certificate itself says, and the chain to deploy. */
export async function describeCertificate({ store, clock }: Session, row: CertificateRow) {
  const certificate = parseCertificate(row.der);
  const { type, bits } = certificate.publicKey;
  return {
    ...listingOf(row, clock()),
    subject: formatDn(certificate.subject),
    issuer: formatDn(certificate.issuer),
    key: type === 'rsa' ? `rsa${bits}` : type,
    usage: certificate.extendedKeyUsage,
    fingerprint: fingerprint(row.der),
    crl_url: certificate.crlUrl ?? null,
    ocsp_url: certificate.ocspUrl ?? null,
    pem: await createIssuerInfo(store, clock).chainOf(row),
  };
}
