import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { runPeer } from '../../test/support/peers.ts';
import type { Site } from '../workload.ts';

export interface ListenerCertificate {
  certificatePath: string;
  keyPath: string;
  pem: string;
}

/** A self-signed certificate for a peer's HTTPS listener: P-256, like Keyward's own. */
export async function listenerCertificate(site: Site): Promise<ListenerCertificate> {
  const certificatePath = join(site.folder, 'listener.crt');
  const keyPath = join(site.folder, 'listener.key');
  await runPeer('openssl', [
    ...['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-noenc'],
    ...['-subj', '/CN=localhost', '-addext', 'subjectAltName=DNS:localhost'],
    ...['-keyout', keyPath, '-out', certificatePath],
  ]);
  return { certificatePath, keyPath, pem: await readFile(certificatePath, 'utf8') };
}
