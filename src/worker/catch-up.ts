// The work that follows issuance and revocation, and that neither waits for.
import { revocationReasonName } from '../formats/crl.ts';
import { absorbBatch, hasBatch } from '../store/search/backlog.ts';
import { aboutCertificate } from './notify/expiries.ts';
import { gatherNotices, MOST_ITEMS, notice } from './notify/notices.ts';
import type { Worker } from './worker.ts';

/** A batch per commit, so that issuance goes on in between. */
export async function indexIssued({ store }: Worker, stopping: AbortSignal): Promise<void> {
  while (!stopping.aborted && (await hasBatch(store, 'issued'))) {
    await store.write((tx) => absorbBatch(tx, 'issued'));
  }
}

/** Fronts and commands revoke without the worker, and this is where it learns of that. */
export async function announce(worker: Worker, stopping: AbortSignal): Promise<void> {
  while (!stopping.aborted && (await hasBatch(worker.store, 'revoked'))) {
    await worker.store.write(async (tx) => {
      const rows = await absorbBatch(tx, 'revoked');
      const items = rows
        .slice(0, MOST_ITEMS)
        .map((row) => ({ ...aboutCertificate(row), reason: revocationReasonName(row.reason) ?? null }));
      await notice(tx, worker, { kind: 'certificate_revoked', items, count: rows.length });
    });
  }
  await gatherNotices(worker);
}
