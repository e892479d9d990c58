import { searchAudit } from '../audit/search.ts';
import { DAY } from '../formats/duration.ts';
import { timestamp } from '../formats/text.ts';
import { searchCertificates, statusOf } from '../store/certificates.ts';
import { timeOfId } from '../store/ids.ts';
import { queueSummary } from '../store/jobs.ts';
import { waitingAfter } from '../store/requests.ts';
import { liveWorkers } from '../store/workers.ts';
import { listAuthorities } from './authorities.ts';
import type { Session } from './session.ts';

const dayOf = (time: number) => timestamp(time).slice(0, 10);

/** Days are UTC dates, oldest first. Both series include today. */
export async function overview(session: Session) {
  const { store, clock } = session;
  const now = clock();
  const activity = Array.from({ length: 30 }, (_, i) => ({
    day: dayOf(now + (i - 29) * DAY),
    issued: 0,
    refused: 0,
    revoked: 0,
  }));
  const expiries = Array.from({ length: 90 }, (_, i) => ({ day: dayOf(now + i * DAY), count: 0 }));
  const totals = { valid: 0, revoked: 0 };
  const on = <T extends { day: string }>(days: T[], time: number) => days.find(({ day }) => day === dayOf(time));
  for await (const rows of searchCertificates(store, {}, now)) {
    for (const row of rows) {
      const status = statusOf(row, now);
      if (status !== 'expired') totals[status]++;
      const [issued, revoked, ends] = [
        on(activity, row.issuedAt),
        on(activity, row.revokedAt ?? 0),
        on(expiries, row.notAfter),
      ];
      if (issued) issued.issued++;
      if (revoked) revoked.revoked++;
      if (ends && status === 'valid') ends.count++;
    }
  }
  for await (const records of searchAudit(store, { event: 'request_refused', since: now - 30 * DAY })) {
    for (const { time } of records) {
      const day = on(activity, Date.parse(time));
      if (day) day.refused++;
    }
  }
  return {
    activity,
    expiries,
    totals,
    waiting: (await waitingAfter(store, { after: '', now })).length,
    workers: (await liveWorkers(store, { now })).map(({ id, host }) => ({ id, host })),
    queue: (await queueSummary(store, {})).map(({ kind, waiting, failed, oldest }) => ({
      kind,
      waiting,
      failed,
      oldest_at: oldest === null ? null : timestamp(timeOfId(oldest)),
    })),
    cas: await listAuthorities(session),
  };
}
