import { requireKeyOf } from '../ca/create.ts';
import { type Intermediate, readLedger } from '../ca/ledger.ts';
import type { Config } from '../config/config.ts';
import { KeywardError } from '../errors.ts';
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
import { type Issuer, LINT_FAILED, type SigningAuthority } from './issuer.ts';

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
    return { id: authorityId(chain[0]), chain, signer: { ...signer, sign } };
  }

  const [first, ...retired] = readLedger(config.paths, name);
  try {
    const active = await openAuthority(first);
    const authorities = [active];
    for (const intermediate of retired) authorities.push(await openAuthority(intermediate));
    const [certificate] = active.chain;
    const urls = publicUrls(config.server.plain_url, active.id);
    metrics.signerErrors.inc({ issuer: name }, 0);

    async function issue(grant: Grant) {
      const content = { ...leafContent(grant, certificate, clock()), ...urls };
      const der = await signStructure(active.signer, (algorithm) => {
        const tbs = encodeTbsCertificate(content, algorithm);
        const faults = lintLeaf(tbs, certificate, { names: grant.terms.names, publicKey: grant.csr.publicKey });
        if (faults.length > 0) throw new KeywardError(LINT_FAILED, `the lint found: ${faults.join('; ')}`);
        return tbs;
      });
      const { serial, notBefore, notAfter } = content;
      return { kind: 'issued', der, serial, notBefore, notAfter, authorityId: active.id } as const;
    }

    return { bounds: certificate, authorities, issue, close };
  } catch (error) {
    await close();
    throw error;
  }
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
    subject: encodeDn({ commonName: names.find(({ value }) => value.length <= MAX_COMMON_NAME)?.value }),
    names,
    notBefore,
    notAfter,
    publicKey: csr.publicKey,
    keyUsage: enciphers ? ['digitalSignature', 'keyEncipherment'] : ['digitalSignature'],
    extendedKeyUsage: template.purposes,
  };
}
