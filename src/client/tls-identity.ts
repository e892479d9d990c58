// The ways to authenticate that live in the TLS handshake.
import { X509Certificate } from 'node:crypto';
import { Agent } from 'node:https';
import { createSecureContext } from 'node:tls';
import { KeywardError, messageOf } from '../errors.ts';
import { readInput } from '../files.ts';
import { readDer, toPem } from '../formats/pem.ts';
import { privateKeyPem, readPrivateKey } from '../formats/private-key.ts';
import { readTrustAnchors } from '../network/http-client.ts';
import type { Remote } from './remotes.ts';

/** An agent serves one identity, since it shares connections and TLS sessions among its requests. */
export interface IdentityAgent {
  agent: Agent;
  close(): Promise<void>;
}

/** Said outright, so that NODE_TLS_REJECT_UNAUTHORIZED cannot turn the check off. */
const AGENT_OPTIONS = { keepAlive: true, timeout: 4000, rejectUnauthorized: true };

export async function openAgent({ caFile, authentication }: Remote): Promise<IdentityAgent> {
  const ca = caFile === undefined ? undefined : readTrustAnchors(caFile);
  if (authentication.kind === 'tls_signer')
    throw new KeywardError('remote_unsupported', 'this version has no tls_signer');
  const secureContext =
    authentication.kind === 'certificate'
      ? keyFileContext(authentication.certificateFile, authentication.keyFile, ca)
      : createSecureContext({ ca });
  const agent = new Agent({ ...AGENT_OPTIONS, secureContext });
  return { agent, close: async () => agent.destroy() };
}

function keyFileContext(certificateFile: string, keyFile: string, ca?: string[]) {
  const cert = readChain(certificateFile);
  const key = readPrivateKey(readInput(keyFile, 'the client key'), keyFile);
  try {
    // OpenSSL takes a key of another type than the certificate's without complaint, and then presents nothing.
    if (!new X509Certificate(cert).checkPrivateKey(key)) throw new Error('they do not match');
    return createSecureContext({ ca, cert, key: privateKeyPem(key) });
  } catch (error) {
    const message = `cannot use ${certificateFile} with the key ${keyFile} (${messageOf(error)})`;
    throw new KeywardError('client_certificate_invalid', `${message}; its first certificate must be that key's`);
  }
}

function readChain(file: string): string {
  const chain = readDer(readInput(file, 'the client certificate'), ['CERTIFICATE']);
  return chain.map((der) => toPem('CERTIFICATE', der)).join('');
}
