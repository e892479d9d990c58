import { KeywardError } from '../errors.ts';
import { revocationReasonName } from '../formats/crl.ts';
import { parseSerial } from '../formats/serial.ts';
import { serialSpellings } from '../formats/serial-spellings.ts';
import { timestamp } from '../formats/text.ts';
import {
  type CertificateFilter,
  type CertificateSummary,
  certificatesWithSerial,
  findCertificate,
  statusOf,
} from '../store/certificates.ts';
import { ID_PATTERN } from '../store/ids.ts';
import type { CertificateRow } from '../store/schema.ts';
import { searchCertificates } from '../store/search/certificates.ts';
import type { Session } from './session.ts';

export type CertificateListing = ReturnType<typeof listingOf>;

export function listingOf(row: CertificateSummary, now: number) {
  return {
    serial: row.serial,
    id: row.id,
    status: statusOf(row, now),
    names: row.names === '' ? [] : row.names.split(' '),
    subject: row.subject,
    not_before: timestamp(row.notBefore),
    not_after: timestamp(row.notAfter),
    profile: row.profile,
    template: row.template,
    protocol: row.protocol,
    requester: row.requester,
    issued_at: timestamp(row.issuedAt),
    revoked_at: row.revokedAt === null ? null : timestamp(row.revokedAt),
    revocation_reason: revocationReasonName(row.reason) ?? null,
    ca: row.authorityId,
  };
}

/** Newest first, a page at a time. */
export async function* listCertificates({ store, clock }: Session, filter: CertificateFilter) {
  const now = clock();
  for await (const rows of searchCertificates(store, filter, now)) yield rows.map((row) => listingOf(row, now));
}

export async function certificateBySerial({ store }: Session, text: string): Promise<CertificateRow> {
  const serial = parseSerial(text);
  for (const spelling of serialSpellings(text)) {
    const rows = (await certificatesWithSerial(store, { serial: spelling })).filter(({ concealed }) => concealed === 0);
    if (rows.length > 1)
      throw new KeywardError(
        'serial_ambiguous',
        `several CAs have issued the serial ${serial}; give the certificate's id`,
      );
    if (rows[0]) return rows[0];
  }
  const row = ID_PATTERN.test(text) ? await findCertificate(store, { id: text }) : undefined;
  if (row?.concealed === 0) return row;
  throw new KeywardError('certificate_unknown', `no certificate has the serial ${serial}; see \`keyward cert list\``);
}
