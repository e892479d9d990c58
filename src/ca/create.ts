// Makes the root and intermediates. Every file is made at most once, and the ledger last, so a run that was cut short
// can be run again and never replaces a key.
import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Config } from '../config/config.ts';
import { KeywardError } from '../errors.ts';
import { createOnce, PUBLIC } from '../files.ts';
import { encodeTbsCrl } from '../formats/crl.ts';
import { DAY, wholeSeconds } from '../formats/duration.ts';
import { keyHash, keyIdentifier, type PublicKey } from '../formats/keys.ts';
import { toPem } from '../formats/pem.ts';
import { newSerial } from '../formats/serial.ts';
import { type Certificate, type CertificateContent, encodeTbsCertificate } from '../formats/x509.ts';
import { encodeDn } from '../formats/x509-name.ts';
import { authorityId, certificatesPem, publicUrls, readCertificates } from '../issuer-info/authority.ts';
import { MAX_BACKDATING } from '../policy/validity.ts';
import { openSigner } from '../signers/open.ts';
import { signStructure } from '../signers/sign.ts';
import type { Signer } from '../signers/signer.ts';
import { formatLedger, ledgerFile } from './ledger.ts';

const ROOT_LIFETIME = 20 * 365 * DAY;
const INTERMEDIATE_LIFETIME = 10 * 365 * DAY;

interface Root {
  certificate: Certificate;
  signer: Signer;
}

export function requireKeyOf(certificate: Certificate, signer: Signer, what: string): void {
  if (signer.publicKey.spki.equals(certificate.publicKey.spki)) return;
  throw new KeywardError('ca_key_mismatch', `the key of ${what} does not belong to its certificate; restore that key`);
}

/** Gives a local issuer its first intermediate, under the root, which is made too if there is none. */
export async function createIssuer(config: Config, issuer: string, now: number, keyUri?: string): Promise<void> {
  const key = keyUri ?? `file:data/keys/ca/${issuer}-1.key`;
  const ledger = ledgerFile(config.paths, issuer);
  const signer = await openSigner(key, { home: config.paths.home, create: 'p256' });
  try {
    const root = await openRoot(config, now);
    const der = await signCa(root.signer, {
      ...caContent('Intermediate', signer.publicKey, now),
      ...publicUrls(config.server.plain_url, authorityId(root.certificate)),
      // The root's key is offline, so nothing can answer OCSP for it.
      ocspUrl: undefined,
      issuer: root.certificate.subject,
      authorityKeyId: keyIdentifier(root.certificate.publicKey),
      notAfter: Math.min(wholeSeconds(now + INTERMEDIATE_LIFETIME), root.certificate.notAfter),
      ca: { pathLength: 0 },
    });
    // Named for its key, so that a second attempt with another key cannot pick up this certificate.
    const chain = `${keyHash(signer.publicKey).slice(0, 16)}.pem`;
    createOnce(join(dirname(ledger), chain), PUBLIC, () => certificatesPem([{ der }, root.certificate]));
    createOnce(ledger, PUBLIC, () => formatLedger([{ chain, key }]));
  } finally {
    await signer.close();
  }
}

async function openRoot({ paths }: Config, now: number): Promise<Root> {
  const create = existsSync(paths.rootCertificate) ? undefined : 'p256';
  const signer = await openSigner(`file:${paths.rootKey}`, { home: paths.home, create });
  const content = caContent('Root', signer.publicKey, now);
  const notAfter = wholeSeconds(now + ROOT_LIFETIME);
  const der = await signCa(signer, { ...content, issuer: content.subject, notAfter, ca: { pathLength: 1 } });
  const [certificate] = readCertificates(createOnce(paths.rootCertificate, PUBLIC, () => certificatesPem([{ der }])));
  requireKeyOf(certificate, signer, 'the root');

  // It lasts as long as the root, so that checking a whole chain never needs the root key online.
  const crl = await signStructure(signer, (algorithm) =>
    encodeTbsCrl(
      {
        issuer: certificate.subject,
        authorityKeyId: keyIdentifier(certificate.publicKey),
        number: now,
        thisUpdate: certificate.notBefore,
        nextUpdate: certificate.notAfter,
        entries: [],
      },
      algorithm,
    ),
  );
  createOnce(paths.rootCrl, PUBLIC, () => toPem('X509 CRL', crl));
  return { certificate, signer };
}

function signCa(signer: Signer, content: CertificateContent): Promise<Buffer> {
  return signStructure(signer, (algorithm) => encodeTbsCertificate(content, algorithm));
}

function caContent(kind: 'Root' | 'Intermediate', publicKey: PublicKey, now: number) {
  return {
    serial: newSerial(now),
    // Trust stores confuse two CAs of one name, so each takes a suffix from its key.
    subject: encodeDn({ organization: 'Keyward', commonName: `Keyward ${kind} CA ${keyHash(publicKey).slice(0, 8)}` }),
    notBefore: wholeSeconds(now - MAX_BACKDATING),
    publicKey,
    names: [],
    keyUsage: ['keyCertSign', 'cRLSign'],
    extendedKeyUsage: [],
  } satisfies Partial<CertificateContent>;
}
