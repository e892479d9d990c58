import { TLSSocket } from 'node:tls';
import type { FastifyRequest } from 'fastify';
import { KeywardError } from '../errors.ts';
import type { SshProof } from '../store/ssh.ts';

/** What the caller shows. A header wins over a client certificate, which a proxy or an agent may add unasked. */
export function proofOf({ headers: { authorization }, socket }: FastifyRequest): SshProof {
  const [, scheme = '', value = ''] = /^(\S+) +(\S+)$/.exec(authorization ?? '') ?? [];
  if (scheme.toLowerCase() === 'bearer') {
    // A token of ours has no dots, and a JWT has two.
    return { kind: value.includes('.') ? 'oidc' : 'token', token: value };
  }
  if (scheme.toLowerCase() === 'ssh-host') return { kind: 'host', proof: value };
  // The handshake has proved the key. Whose certificate it is, the inventory says.
  const der = authorization === undefined && socket instanceof TLSSocket ? socket.getPeerCertificate().raw : undefined;
  if (der) return { kind: 'certificate', der: der.toString('base64') };
  throw new KeywardError(
    'unauthenticated',
    'send a token or an ID token as "Authorization: Bearer", or a client certificate',
  );
}
