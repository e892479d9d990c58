import type { JobRow } from '../../store/schema.ts';
import type { Store, Transaction } from '../../store/store.ts';
import type { Worker } from '../worker.ts';

export interface Job extends JobRow {
  /** Aborts when the worker stops and can wait no longer. */
  signal: AbortSignal;
  /** Commits the result and ends the job in one transaction, and only while this worker still holds the claim. */
  settle: Store['write'];
}

/** A job ends as done (`run` returns), retry (it throws) or failed (it has thrown `maxAttempts` times). */
export interface JobHandler {
  /** How many run at once in one lane of one worker. */
  concurrency: number;
  maxAttempts: number;
  /** The longest wait between two attempts, if not the usual ten seconds. */
  maxBackoff?: number;
  run(job: Job, worker: Worker): Promise<void>;
  /** Tells whoever waits for the job, in the transaction that marks it failed. */
  giveUp?(tx: Transaction, job: JobRow, worker: Worker): Promise<void>;
}
