// Every parser that we wrote, with fixtures of our own making.
import { strict as assert } from 'node:assert';
import * as z from 'zod';
import { parseIni } from '../../src/aws/ini.ts';
import { KeywardError } from '../../src/errors.ts';
import { readFinalize, readKeyChange, readNewOrder } from '../../src/formats/acme.ts';
import { parseAwsPrincipal } from '../../src/formats/aws-arn.ts';
import { Body } from '../../src/formats/cmp/body.ts';
import { decryptCertificate, EncryptedKey, encryptCertificate } from '../../src/formats/cmp/envelope.ts';
import * as info from '../../src/formats/cmp/info.ts';
import { certProfileOf, parseMessage, salvageHeader } from '../../src/formats/cmp/message.ts';
import { protectionOf } from '../../src/formats/cmp/protection.ts';
import { readCertificateRequest } from '../../src/formats/cmp/request.ts';
import { readRevocationRequest } from '../../src/formats/cmp/revocation.ts';
import { describeStatus } from '../../src/formats/cmp/status.ts';
import { parseCrl } from '../../src/formats/crl.ts';
import { CertificationRequestInfo, parseCsr } from '../../src/formats/csr.ts';
import * as asn1 from '../../src/formats/der/index.ts';
import { parseDuration } from '../../src/formats/duration.ts';
import { parseBinding } from '../../src/formats/eab.ts';
import { parseJson } from '../../src/formats/json.ts';
import { jwsAlgorithm, parseJws } from '../../src/formats/jws.ts';
import { parsePublicKey, publicKeyFromJwk, toJwk } from '../../src/formats/keys.ts';
import { parseName, parseRange } from '../../src/formats/names.ts';
import { issuerMatcher, parseOcspRequest, serialOf } from '../../src/formats/ocsp.ts';
import { readDer, toPem } from '../../src/formats/pem.ts';
import { readPrivateKey } from '../../src/formats/private-key.ts';
import { parseSerial } from '../../src/formats/serial.ts';
import { Signed } from '../../src/formats/signature.ts';
import { certificateLine, parseSshCertificate, readSshCertificate } from '../../src/formats/ssh-certificate.ts';
import { parseSshFingerprint } from '../../src/formats/ssh-krl.ts';
import { verifyHostProof } from '../../src/formats/ssh-proof.ts';
import {
  formatSshLine,
  parseSshPublicKey,
  readSshPublicKey,
  sshFingerprint,
} from '../../src/formats/ssh-public-key.ts';
import { certificateReply, readSshReply } from '../../src/formats/ssh-reply.ts';
import { decodeSshRequest } from '../../src/formats/ssh-request.ts';
import { type Certificate, parseCertificate, TbsCertificateSyntax } from '../../src/formats/x509.ts';
import { formatDn, parseDn } from '../../src/formats/x509-name.ts';
import { encodeMessage, messageReader, signMessage } from '../../src/plugins/wire.ts';
import { parsePattern } from '../../src/policy/patterns.ts';
import { parsePkcs11Uri } from '../../src/signers/pkcs11/uri.ts';
import { type KeyPair, keyPair, keyTypes } from '../formats/fixtures.ts';
import * as made from './fixtures.ts';
import { binary, type Parser, text } from './parser.ts';

function roundTrip<T>(codec: asn1.Codec<T>): Parser['parse'] {
  return (input) => assert(asn1.encode(codec, asn1.decode(codec, input)).equals(input), 'it re-encodes differently');
}

/** For a parser that refuses by returning nothing. */
function required<T>(value: T | undefined): T {
  if (value === undefined) throw new KeywardError('refused', 'the parser refused it');
  return value;
}

const leaf = parseCertificate(made.leaf);
const requester = { certificate: leaf, isRegistrationAuthority: true };
const isOurs = issuerMatcher(leaf);
const tbsOf = (der: Buffer) => asn1.decode(Signed, der).tbs;
const bodyOf = (der: Buffer) => asn1.encode(Body, parseMessage(der).body);
const publicKeys = keyTypes.map((type) => keyPair(type).publicKey);
const jws = parseJws(JSON.stringify(made.jws));
const carrying = (payload: string) => ({ ...jws, payload });
const rsaHolder = parseCertificate(made.rsaCa);
const encrypted = (certificate: Certificate) => asn1.encode(EncryptedKey, encryptCertificate(certificate, 'envelope'));
const decryptWith =
  ({ privateKey }: KeyPair) =>
  (der: Buffer) =>
    decryptCertificate(asn1.decode(EncryptedKey, der), privateKey);
const sshLine = formatSshLine(made.sshCa, 'alice@desk');

export const parsers: Parser[] = [
  binary('DER, re-encoded: signed structures', [made.leaf, made.crl], roundTrip(Signed)),
  binary('DER, re-encoded: certificates', made.certificates.map(tbsOf), roundTrip(TbsCertificateSyntax)),
  binary('DER, re-encoded: requests', made.csrs.map(tbsOf), roundTrip(CertificationRequestInfo)),
  binary('DER, re-encoded: CMP bodies', made.cmpMessages.map(bodyOf), roundTrip(Body)),
  binary('X.509 certificate', made.certificates, (der) => formatDn(parseCertificate(der).subject)),
  binary('CSR', made.csrs, parseCsr),
  binary('CRL', [made.crl], parseCrl),
  binary('OCSP request', [made.ocspRequest], (der) =>
    parseOcspRequest(der).ids.map((id) => [isOurs(id), serialOf(id)]),
  ),
  binary(
    'SubjectPublicKeyInfo',
    publicKeys.map(({ spki }) => spki),
    parsePublicKey,
  ),
  binary('PEM', [Buffer.from(`subject=db\r\n${toPem('CERTIFICATE', made.leaf).repeat(2)}`)], (input) =>
    readDer(input, ['CERTIFICATE']),
  ),
  binary('PKCS#8 and SEC1 private key', made.privateKeys, (input) => readPrivateKey(input, 'the key')),
  binary('DN in DER', [parseDn(made.DN)], formatDn),
  text('DN as text', [made.DN], parseDn),

  binary('CMP message', made.cmpMessages, (der) => {
    salvageHeader(der);
    const message = parseMessage(der);
    if (message.body.type === 'error') describeStatus(message.body.value.status);
    return [certProfileOf(message.header), protectionOf(message)];
  }),
  binary('CRMF and CMP revocation request', made.cmpRequests.map(bodyOf), (der) => {
    const message = { ...made.cmpMessage, body: asn1.decode(Body, der) };
    return (message.body.type === 'rr' ? readRevocationRequest : readCertificateRequest)(message, requester);
  }),
  binary('CMP encrypted certificate, RSA', [encrypted(rsaHolder)], decryptWith(keyPair('rsa'))),
  binary('CMP encrypted certificate, EC', [encrypted(leaf)], decryptWith(keyPair('p256', 'leaf'))),
  binary(
    'CMP request template',
    [info.encodeRequestTemplate({ ...leaf, keys: [{ type: 'p256' }, { type: 'rsa', bits: 2048 }] })],
    info.parseRequestTemplate,
  ),
  binary(
    'CMP CRL query',
    [info.encodeCrlQuery({ issuer: leaf.issuer, thisUpdate: 0 }), info.encodeCrlQuery({ url: 'http://ca.test/1.crl' })],
    info.parseCrlQueries,
  ),

  text('JWS', [made.jws], (input) => jwsAlgorithm(parseJws(input))),
  text('JWS header', [made.jwsHeader], (header) =>
    jwsAlgorithm(parseJws(JSON.stringify({ ...made.jws, protected: Buffer.from(header).toString('base64url') }))),
  ),
  text('JWK', publicKeys.map(toJwk), (input) => publicKeyFromJwk(parseJson(z.unknown(), input, 'it'))),
  text('external account binding', [made.binding], (input) => parseBinding(input).isMadeWith('c2VjcmV0')),
  text('ACME new order', [made.newOrder], (input) => readNewOrder(carrying(input))),
  text('ACME finalize', [{ csr: made.csrs[0]?.toString('base64url') }], (input) => readFinalize(carrying(input))),
  text('ACME key change', [made.keyChange], (input) => readKeyChange(carrying(input))),

  binary(
    'OpenSSH public key',
    made.sshKeys.map(({ blob }) => blob),
    parseSshPublicKey,
  ),
  text('OpenSSH public key line', [sshLine], readSshPublicKey),
  binary('OpenSSH certificate', made.sshCertificates, parseSshCertificate),
  text('OpenSSH certificate line', made.sshCertificates.map(certificateLine), readSshCertificate),
  binary('OpenSSH private key', made.sshPrivateKeys, (input) =>
    readPrivateKey(Buffer.from(toPem('OPENSSH PRIVATE KEY', input)), 'the key'),
  ),
  binary('SSH host proof', [made.proof.signature], (input) =>
    verifyHostProof(`${made.proof.seconds}.${input.toString('base64')}`, [made.sshCa], made.proof.context),
  ),
  text('SSH request', made.sshRequests(sshLine), (body) =>
    required(decodeSshRequest(body).kind === 'request' || undefined),
  ),
  text(
    'SSH reply',
    made.sshCertificates.map((blob) => certificateReply(certificateLine(blob)).body),
    (body) => readSshReply(200, body),
  ),
  text('SSH fingerprint', [sshFingerprint(made.sshCa)], parseSshFingerprint),

  binary('DNS update reply', [made.dnsUpdate.reply], made.dnsUpdate.checkReply),
  binary('INI', [Buffer.from(made.INI)], (input) =>
    parseIni(input, 'bless.cfg', { continuations: true, lists: ['bless_options_user'] }),
  ),
  {
    ...binary(
      'plugin message',
      [Buffer.from(encodeMessage(signMessage({ digest: Buffer.alloc(32), hash: 'sha256', pss: true })))],
      (input) => messageReader()(input),
    ),
    // The host of a plugin puts these words into an error of its own.
    isRefusal: (error) => /^Error: (malformed CBOR|something other than a CBOR map)$/.test(String(error)),
  },
  text('PKCS#11 URI', ['token=My%20CA;object=ca;id=%01%02?module-path=/lib/p11.so&pin-source=file:pin'], (uri) =>
    parsePkcs11Uri(uri, '/'),
  ),
  text('name', ['*.db.corp.test', 'xn--bcher-kva.test', '10.1.2.3', '2001:db8::ffff:1.2.3.4'], parseName),
  text('name pattern', ['*.corp.test', 'db.corp.test', '10.0.0.0/8', 'fd00::/8'], parsePattern),
  text('address range', ['10.0.0.0/8', 'fd00::/8'], (input) => required(parseRange(input))),
  text('serial', ['8B:AD:F0:0D', '8badf00d'], parseSerial),
  text('duration', ['24h', '90d'], (input) => required(parseDuration(input))),
  text(
    'AWS ARN',
    ['arn:aws:sts::111122223333:assumed-role/ops/alice', 'arn:aws:iam::111122223333:user/staff/alice'],
    (arn) => required(parseAwsPrincipal(arn)),
  ),
];
