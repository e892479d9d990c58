import { KeywardError } from '../../errors.ts';
import { refreshCrl } from '../crl.ts';
import { signingAuthorities } from '../worker.ts';
import type { JobHandler } from './job.ts';

/** Each revocation queues one of these. They run one at a time, and most find that an earlier one covered them. */
export const publishCrlJob: JobHandler = {
  concurrency: 1,
  maxAttempts: 360,

  async run(job, worker) {
    const authorities = signingAuthorities(worker);
    const authority = authorities.find(({ id }) => id === job.subject);
    if (!authority) throw new KeywardError('ca_missing', `this worker has no key for the CA ${job.subject}`);
    await refreshCrl(worker, authority);
  },
};
