import { type SshAttempt, sshAuditEvent } from '../../audit/ssh-event.ts';
import type { Profile } from '../../config/config.ts';
import { codeOf, messageOf } from '../../errors.ts';
import { SECOND } from '../../formats/duration.ts';
import { keyHash } from '../../formats/keys.ts';
import { sshFingerprint } from '../../formats/ssh-public-key.ts';
import type { SshRequest } from '../../formats/ssh-request.ts';
import { LINT_FAILED } from '../../issuers/ssh.ts';
import { checkAddress } from '../../policy/access.ts';
import { needsSshApproval, summarizeSsh } from '../../policy/approval.ts';
import { refuse } from '../../policy/refusal.ts';
import { describeCaller, type SshCaller } from '../../policy/ssh/caller.ts';
import { decideSsh, type SshGrant } from '../../policy/ssh/decide.ts';
import { sshAuthorityId } from '../../store/ssh.ts';
import type { Worker } from '../worker.ts';
import type { Case, Signed } from './case.ts';

export interface SshClaim {
  id: string;
  request: SshRequest;
  caller: SshCaller;
  address: string;
}

export function sshCase({ id, request, caller, address }: SshClaim, profile: Profile, worker: Worker): Case {
  const { ssh } = worker.config;

  async function sign(grant: SshGrant, now: number): Promise<Signed> {
    const issuer = await worker.ssh.issuerOf(request.type);
    const issued = await issuer.issue(grant, id);
    const { blob, serial, validAfter, validBefore, caKey, principals, type } = issued.certificate;
    const attempt: SshAttempt = { requestId: id, now, caller, callerAddress: address, request };
    return {
      kind: 'issued',
      der: blob,
      serial: serial.toString(16),
      notBefore: validAfter,
      notAfter: validBefore - SECOND,
      authorityId: sshAuthorityId(caKey),
      template: type,
      names: [...principals],
      about: { ssh: sshAuditEvent(attempt, issued) },
    };
  }

  return {
    kind: 'checked',
    requester: describeCaller(caller),
    profile: profile.name,
    keyHash: keyHash(request.publicKey.key),
    about: {
      address,
      names: request.principals?.slice(0, 256).map((name) => name.slice(0, 255)),
      type: request.type,
      ttl_seconds: request.ttl && request.ttl / SECOND,
      source_address: request.sourceAddress?.join().slice(0, 300),
      ssh_key: sshFingerprint(request.publicKey),
    },
    decide(now) {
      const grant = checkAddress(address, profile.access) ?? decideSsh(request, caller, ssh, now);
      if (grant.kind === 'refused') return grant;
      return {
        kind: 'proposed',
        forApproval: needsSshApproval(profile.approval, ssh.approval, grant) ? summarizeSsh(grant, address) : undefined,
        screen: async () => undefined,
        sign: () =>
          sign(grant, now).catch((error) => {
            if (codeOf(error) === LINT_FAILED) return refuse('issuance_failed', messageOf(error));
            throw error;
          }),
      };
    },
  };
}
