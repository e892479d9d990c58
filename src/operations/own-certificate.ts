import { KeywardError } from '../errors.ts';
import { type Certificate, parseCertificate } from '../formats/x509.ts';
import { findAuthority } from '../store/authorities.ts';
import { certificatesWithSerial, checkNotCompromised, statusOf } from '../store/certificates.ts';
import type { CertificateRow } from '../store/schema.ts';
import type { Reader } from '../store/store.ts';

/** One of our certificates authenticates by its exact row, while that is valid and its key is not known to be lost. */
export async function usableRow(
  db: Reader,
  serial: string,
  bytes: Buffer,
  now: number,
): Promise<CertificateRow | undefined> {
  const row = (await certificatesWithSerial(db, { serial })).find(({ der }) => der.equals(bytes));
  if (!row || statusOf(row, now) !== 'valid' || row.notBefore > now || row.concealed === 1) return undefined;
  return (await checkNotCompromised(db, row.keyHash)) ? undefined : row;
}

/** Which profiles and purposes count is for the caller to say. */
export async function findOwnCertificate(
  db: Reader,
  der: Buffer,
  now: number,
): Promise<{ row: CertificateRow; certificate: Certificate } | undefined> {
  const certificate = parseIfValid(der);
  if (!certificate) return undefined;
  const row = await usableRow(db, certificate.serial, der, now);
  const authority = row && (await findAuthority(db, { id: row.authorityId }));
  return row && authority && ['active', 'retired', 'outside'].includes(authority.status)
    ? { row, certificate }
    : undefined;
}

/** TLS lets through certificates that our strict parser does not. None of those is ours. */
function parseIfValid(der: Buffer): Certificate | undefined {
  try {
    return parseCertificate(der);
  } catch (error) {
    if (error instanceof KeywardError) return undefined;
    throw error;
  }
}
