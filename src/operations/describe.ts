import { certificateLine, parseSshCertificate } from '../formats/ssh-certificate.ts';
import { sshFingerprint } from '../formats/ssh-public-key.ts';
import { fingerprint, parseCertificate } from '../formats/x509.ts';
import { formatDn } from '../formats/x509-name.ts';
import { createIssuerInfo } from '../issuer-info/issuer-info.ts';
import type { CertificateRow } from '../store/schema.ts';
import { listingOf } from './inventory.ts';
import type { Session } from './session.ts';

/** The inventory's row, and what the certificate itself says. `pem` is the chain to deploy, or OpenSSH's one line. */
export async function describeCertificate(session: Session, row: CertificateRow) {
  const decoded = row.protocol === 'ssh' ? describeSsh(row) : await describeX509(session, row);
  return { ...listingOf(row, session.clock()), fingerprint: fingerprint(row.der), ...decoded };
}

async function describeX509({ store, clock }: Session, row: CertificateRow) {
  const certificate = parseCertificate(row.der);
  const { type, bits } = certificate.publicKey;
  return {
    subject: formatDn(certificate.subject),
    issuer: formatDn(certificate.issuer),
    key: type === 'rsa' ? `rsa${bits}` : type,
    key_fingerprint: row.keyHash,
    usage: certificate.extendedKeyUsage,
    crl_url: certificate.crlUrl ?? null,
    ocsp_url: certificate.ocspUrl ?? null,
    pem: await createIssuerInfo(store, clock).chainOf(row),
  };
}

function describeSsh({ der }: CertificateRow) {
  const { serial, keyId, caKey, publicKey, extensions, criticalOptions } = parseSshCertificate(der);
  return {
    ssh_serial: serial.toString(),
    key_id: keyId,
    issuer: sshFingerprint({ blob: caKey }),
    key: publicKey.type,
    key_fingerprint: sshFingerprint(publicKey),
    usage: [...extensions.keys()],
    restrictions: [...criticalOptions].map(([name, value]) => `${name}=${value}`),
    pem: `${certificateLine(der)}\n`,
  };
}
