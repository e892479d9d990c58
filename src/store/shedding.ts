import { KeywardError } from '../errors.ts';
import { enqueue, type NewJob } from './jobs.ts';
import { selectOne } from './statement.ts';
import { STORE_UNAVAILABLE, type Transaction } from './store.ts';

/** More than a worker clears in half a minute. Each lane has its own, so one dead signer turns nobody else away. */
export const MAX_LANE_DEPTH = 10_000;

const jobPastLimit = selectOne((db, p: { lane: string }) =>
  db
    .selectFrom('jobs')
    .select('lane')
    .where('lane', '=', p.lane)
    .where('failedAt', 'is', null)
    .limit(1)
    .offset(MAX_LANE_DEPTH),
);

/** For work that clients ask for. When the queue is full the transaction is undone, and the client is told to come back. */
export async function enqueueOrShed(tx: Transaction, job: NewJob, now: number): Promise<string> {
  const lane = job.resource === undefined ? job.kind : `${job.kind}:${job.resource}`;
  const [id, excess] = await Promise.all([enqueue(tx, job, now), jobPastLimit(tx, { lane })]);
  if (excess)
    throw new KeywardError(STORE_UNAVAILABLE, `${MAX_LANE_DEPTH} jobs are already waiting in the lane ${lane}`);
  return id;
}
