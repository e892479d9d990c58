import { Agent } from 'node:https';
import { KeywardError, messageOf } from '../errors.ts';
import { readDer, toPem } from '../formats/pem.ts';
import { quote } from '../formats/text.ts';
import { fingerprint } from '../formats/x509.ts';
import { sendHttp } from '../network/http-client.ts';

const TIMEOUT_MS = 30_000;

/** Takes a SHA-256 fingerprint as Keyward, OpenSSL or a browser prints it. */
export function parseFingerprint(text: string): string {
  const hex = text.toLowerCase().replace(/^\s*sha-?256(?: fingerprint=|:)|[\s:]/g, '');
  if (/^[0-9a-f]{64}$/.test(hex)) return hex;
  const fix = "give the 64 hex digits of the root's SHA-256, which `keyward ca show` prints on the server";
  throw new KeywardError('option_invalid', `${quote(text)} is not a fingerprint; ${fix}`);
}

/** The server's root with this fingerprint, in PEM, once the server has shown that it verifies under that root. */
export async function fetchPinnedRoot(url: string, wanted: string, signal?: AbortSignal): Promise<string> {
  const { protocol, origin } = new URL(url);
  if (protocol !== 'https:')
    throw new KeywardError('remote_insecure', `${origin} has no certificate to pin; use https`);
  const rootsUrl = `${url.replace(/\/+$/, '')}/roots.pem`;
  const get = (agent: Agent) => sendHttp(rootsUrl, { agent, signal, timeoutMs: TIMEOUT_MS });

  // Nothing is trusted yet. This request carries no credential, and only the fingerprint vouches for its answer.
  const { status, body } = await get(new Agent({ rejectUnauthorized: false }));
  if (status !== 200) throw new KeywardError('remote_refused', `${rootsUrl} answered ${status}; check the URL`);
  const root = readDer(body, ['CERTIFICATE']).find((der) => fingerprint(der) === wanted);
  if (!root) {
    // The fingerprints on offer are not shown, since pasting one of them would defeat the check.
    const fix = "check the URL, and ask the CA's operator for the fingerprint";
    throw new KeywardError('fingerprint_mismatch', `no root of ${origin} has the fingerprint ${wanted}; ${fix}`);
  }

  const ca = toPem('CERTIFICATE', root);
  await get(new Agent({ ca, rejectUnauthorized: true })).catch((error) => {
    signal?.throwIfAborted();
    const message = `${origin} publishes that root, but does not verify under it (${messageOf(error)})`;
    throw new KeywardError('remote_untrusted', `${message}; use a name that is in the server's certificate`);
  });
  return ca;
}
