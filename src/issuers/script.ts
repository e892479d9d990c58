// Hands signing to an operator's program, such as a bridge to a legacy PKI. docs/issuers.md has the protocol.
import type { ScriptSettings } from '../config/issuers.ts';
import { KeywardError } from '../errors.ts';
import { revocationReasonName } from '../formats/crl.ts';
import type { Clock } from '../formats/duration.ts';
import { toPem } from '../formats/pem.ts';
import { timestamp } from '../formats/text.ts';
import { UNBOUNDED } from '../policy/decide.ts';
import { refuse } from '../policy/refusal.ts';
import { runScript, ScriptError } from '../subprocess.ts';
import type { Issuer } from './issuer.ts';
import { acceptCertificate, csrToSend } from './outside.ts';

/** EX_TEMPFAIL of sysexits.h. */
const TRY_AGAIN = 75;

export function openScriptIssuer(name: string, settings: ScriptSettings, home: string, clock: Clock): Issuer {
  const limits = { home, timeoutMs: settings.timeout, passEnv: settings.pass_env };
  return {
    bounds: UNBOUNDED,
    authorities: [],
    close: async () => {},

    async issue(grant, { signal, declareIntent }) {
      const csr = csrToSend(grant);
      if ('kind' in csr) return csr;
      await declareIntent();
      const { names, template, notBefore, notAfter } = grant.terms;
      const input = {
        hook: 'issue',
        idempotency_key: grant.request.id,
        csr: toPem('CERTIFICATE REQUEST', csr.der),
        names,
        template: template.name,
        usage: template.purposes,
        not_before: timestamp(notBefore),
        not_after: timestamp(notAfter),
        requester: grant.request.requester,
      };
      try {
        const output = await runScript({ ...limits, command: settings.issue }, input, signal);
        return acceptCertificate(Buffer.from(output), grant, name, clock());
      } catch (error) {
        // A script that never got to exit may have done its work, and the same key lets it say so next time.
        if (!(error instanceof ScriptError) || error.exitCode === undefined || error.exitCode === TRY_AGAIN)
          throw error;
        return {
          ...refuse('issuance_failed', `the script of the issuer "${name}" exited with ${error.exitCode}`),
          cause: error.message,
        };
      }
    },

    async revoke({ id, serial, reason, der }, signal) {
      if (!settings.revoke) {
        throw new KeywardError(
          'config_invalid',
          `set issuers.${name}.script.revoke, or revoke ${serial} at that CA yourself`,
        );
      }
      const input = {
        hook: 'revoke',
        idempotency_key: id,
        serial,
        reason: revocationReasonName(reason),
        certificate: toPem('CERTIFICATE', der),
      };
      await runScript({ ...limits, command: settings.revoke }, input, signal);
    },
  };
}
