import { randomUUID, sign } from 'node:crypto';
import type { KeyPair } from './keys.ts';

/** What one order asks for: names and a key, none used before. */
export interface Applicant {
  names: string[];
  spki: Buffer;
  /** base64url, as finalize takes it. */
  csr: string;
}

const hex = (text: string) => Buffer.from(text, 'hex');
const VERSION_1 = hex('020100');
const EXTENSION_REQUEST = hex('06092a864886f70d01090e');
const SUBJECT_ALT_NAME = hex('0603551d11');
const ECDSA_WITH_SHA256 = hex('300a06082a8648ce3d040302');
const SHA256_WITH_RSA = hex('300d06092a864886f70d01010b0500');
const TAGS = { bitString: 0x03, octetString: 0x04, sequence: 0x30, set: 0x31, dnsName: 0x82, attributes: 0xa0 };

/** The CSR (RFC 2986 §4) is written here so that the load shares no code with a server that it measures. */
export function newApplicant({ privateKey, spki }: KeyPair, nameCount: number): Applicant {
  const names = Array.from({ length: nameCount }, () => `${randomUUID()}.bench.test`);
  const alternatives = der('sequence', ...names.map((name) => der('dnsName', Buffer.from(name))));
  const extensions = der('sequence', der('sequence', SUBJECT_ALT_NAME, der('octetString', alternatives)));
  const attributes = der('attributes', der('sequence', EXTENSION_REQUEST, der('set', extensions)));
  const info = der('sequence', VERSION_1, der('sequence'), spki, attributes);
  const signature = der('bitString', Buffer.of(0), sign('sha256', info, privateKey));
  const algorithm = privateKey.asymmetricKeyType === 'rsa' ? SHA256_WITH_RSA : ECDSA_WITH_SHA256;
  return { names, spki, csr: der('sequence', info, algorithm, signature).toString('base64url') };
}

function der(tag: keyof typeof TAGS, ...parts: Buffer[]): Buffer {
  const content = Buffer.concat(parts);
  const size = content.length;
  const length = size < 0x80 ? [size] : size < 0x100 ? [0x81, size] : [0x82, size >> 8, size & 0xff];
  return Buffer.concat([Buffer.of(TAGS[tag], ...length), content]);
}
