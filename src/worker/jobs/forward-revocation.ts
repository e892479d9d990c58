import { findAuthority } from '../../store/authorities.ts';
import { findCertificate } from '../../store/certificates.ts';
import { issuerNamed } from '../worker.ts';
import type { JobHandler } from './job.ts';

/** Relying parties ask the outside CA, so a revocation has no effect until that CA has it too. */
export const forwardRevocationJob: JobHandler = {
  concurrency: 8,
  /** About a day. */
  maxAttempts: 8640,

  async run(job, worker) {
    const row = await findCertificate(worker.store, { id: job.subject });
    if (!row?.revokedAt) return;
    const authority = await findAuthority(worker.store, { id: row.authorityId });
    const { revoke } = issuerNamed(worker, authority?.issuer ?? '');
    if (!revoke)
      throw new Error(`the issuer "${authority?.issuer}" is no longer the outside CA that issued ${row.serial}`);
    await revoke(row, job.signal);
    worker.log.info(
      { event: 'revocation_forwarded', request_id: job.traceId, serial: row.serial },
      'the outside CA has it',
    );
  },
};
