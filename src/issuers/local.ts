import { requireKeyOf } from '../ca/create.ts';
import { type Intermediate, readLedger } from '../ca/ledger.ts';
import type { Config } from '../config/config.ts';
import { KeywardError } from '../errors.ts';
import type { Clock } from '../formats/duration.ts';
import { newSerial } from '../formats/serial.ts';
import { type Certificate, type CertificateContent, encodeTbsCertificate } from '../formats/x509.ts';
import { encodeDn } from '../formats/x509-name.ts';
import { authorityId, publicUrls } from '../issuer-info/authority.ts';
import type { Grant } from '../policy/decide.ts';
import { lintLeaf } from '../policy/lint.ts';
import type { Runtime } from '../runtime.ts';
import { openSigner } from '../signers/open.ts';
import { signStructure } from '../signers/sign.ts';
import type { Signer } from '../signers/signer.ts';
import { type Issued, type Issuer, LINT_FAILED, type SigningAuthority } from './issuer.ts';

/** RFC 5280 Appendix A.1, ub-common-name. */
const MAX_COMMON_NAME = 64;

export async function openLocalIssuer(name: string, config: Config, { clock, metrics }: Runtime): Promise<Issuer> {
  const signers: Signer[] = [];
  const close = async () => void (await Promise.all(signers.map((signer) => signer.close())));

  async function openAuthority({ entry, chain }: Intermediate): Promise<SigningAuthority> {
    const signer = await openSigner(entry.key, { home: config.paths.home });
    signers.push(signer);
    requireKeyOf(chain[0], signer, `the issuer "${name}"`);
    const sign: Signer['sign'] = (algorithm, data) =>
      signer.sign(algorithm, data).catch((error) => {
        metrics.signerErrors.inc({ issuer: name });
        throw error;
      });
    return signingAuthority(chain, { ...signer, sign }, config, clock);
  }

  const [first, ...retired] = readLedger(config.paths, name);
  metrics.signerErrors.inc({ issuer: name }, 0);
  try {
    const active = await openAuthority(first);
    const authorities = [active];
    for (const intermediate of retired) authorities.push(await openAuthority(intermediate));
    return { bounds: active.bounds, issue: active.issue, authorities, close };
  } catch (error) {
    await close();
    throw error;
  }
}

function signingAuthority(
  chain: Intermediate['chain'],
  signer: Signer,
  config: Config,
  clock: Clock,
): SigningAuthority {
  const [certificate] = chain;
  const id = authorityId(certificate);
  const urls = publicUrls(config.server.plain_url, id);

  async function issue(grant: Grant): Promise<Issued> {
    // RFC 6960 §4.2.2.2.1: a responder's own certificate is not checked, so it names nowhere to check it.
    const status = grant.terms.template.purposes.includes('ocspSigning') ? { ocspNoCheck: true } : urls;
    const content = { ...leafContent(grant, certificate, clock()), ...status };
    const der = await signStructure(signer, (algorithm) => {
      const tbs = encodeTbsCertificate(content, algorithm);
      const faults = lintLeaf(tbs, certificate, { names: grant.terms.names, publicKey: grant.csr.publicKey });
      if (faults.length > 0) throw new KeywardError(LINT_FAILED, `the lint found: ${faults.join('; ')}`);
      return tbs;
    });
    const { serial, notBefore, notAfter } = content;
    return { kind: 'issued', der, serial, notBefore, notAfter, authorityId: id };
  }

  return { id, chain, signer, bounds: certificate, issue };
}

/** Built from the template and the approved names. Of the CSR, only the key is used. */
function leafContent({ terms, csr }: Grant, issuer: Certificate, now: number): CertificateContent {
  const { names, notBefore, notAfter, template } = terms;
  // RSA key exchange encrypts to the server's key (RFC 5246 §7.4.2).
  const enciphers = csr.publicKey.type === 'rsa' && template.purposes.includes('serverAuth');
  return {
    serial: newSerial(now),
    issuer: issuer.subject,
    authorityKeyId: issuer.subjectKeyId,
    subject:
      terms.subject ?? encodeDn({ commonName: names.find(({ value }) => value.length <= MAX_COMMON_NAME)?.value }),
    names,
    notBefore,
    notAfter,
    publicKey: csr.publicKey,
    keyUsage: enciphers ? ['digitalSignature', 'keyEncipherment'] : ['digitalSignature'],
    extendedKeyUsage: template.purposes,
  };
}
