// Brings new audit records into the chain, about once a second, so that issuance does not wait for it.
import type { KeyObject } from 'node:crypto';
import {
  digestOf,
  entriesOf,
  formatCheckpoint,
  GENESIS,
  type Head,
  nextCheckpoint,
  RECORDS_PER_CHECKPOINT,
} from '../audit/checkpoint.ts';
import type { Runtime } from '../runtime.ts';
import {
  findCheckpointRow,
  insertCheckpoint,
  markChained,
  newestCheckpoint,
  recordsWithIds,
  unchainedRecords,
} from '../store/audit-chain.ts';
import type { Transaction } from '../store/store.ts';
import { takeTurn } from '../store/turns.ts';

export interface Chain {
  witness: Runtime['witness'];
  /** Signs checkpoints until no record is left out. */
  extend(): Promise<void>;
}

export function createChain({ store, clock, log }: Runtime, key: KeyObject): Chain {
  const witnessed = new Map<string, string>();
  /** The last checkpoint that this process signed. */
  let own: Head = GENESIS;

  /** If our last checkpoint is gone, we go on from it all the same, so that the gap stays there for `verify` to find. */
  async function headToExtend(tx: Transaction): Promise<Head> {
    const stored = (await newestCheckpoint(tx, {})) ?? GENESIS;
    if (stored.seq > own.seq || stored.hash === own.hash) return stored;
    log.error(
      { event: 'audit_chain_broken', seq: own.seq },
      'checkpoints that this worker signed were removed or changed',
    );
    return own;
  }

  /** Of the records that we saw and that no longer wait, those that another worker has not chained as we wrote them. */
  async function withheld(tx: Transaction, ids: string[]): Promise<string[]> {
    if (ids.length === 0) return [];
    const rows = await recordsWithIds(tx, { ids: JSON.stringify(ids) });
    const chained = new Map<string, string>();
    for (const seq of new Set(rows.flatMap(({ checkpoint }) => checkpoint ?? []))) {
      const checkpoint = await findCheckpointRow(tx, { seq });
      for (const [id, digest] of checkpoint ? entriesOf(checkpoint) : []) chained.set(id, digest);
    }
    return ids.filter((id) => chained.get(id) !== witnessed.get(id));
  }

  async function signNext(tx: Transaction, seen: string[]) {
    await takeTurn(tx, 'audit chain');
    const rows = await unchainedRecords(tx, { limit: RECORDS_PER_CHECKPOINT });
    const digests = new Map(rows.map((row) => [row.id, witnessed.get(row.id) ?? digestOf(row)]));
    const caughtUp = rows.length < RECORDS_PER_CHECKPOINT;
    const absent = caughtUp ? seen.filter((id) => !digests.has(id)) : [];
    for (const id of await withheld(tx, absent)) digests.set(id, witnessed.get(id) ?? '');
    const settled = [...digests.keys(), ...absent];
    if (digests.size === 0) return { settled, caughtUp };
    const checkpoint = nextCheckpoint(await headToExtend(tx), digests, clock(), key);
    await insertCheckpoint(tx, checkpoint);
    await markChained(tx, { ids: JSON.stringify([...digests.keys()]), seq: checkpoint.seq });
    return { settled, caughtUp, checkpoint };
  }

  return {
    witness: (row) => void (row && witnessed.set(row.id, digestOf(row))),
    async extend() {
      if (witnessed.size === 0 && (await unchainedRecords(store, { limit: 1 })).length === 0) return;
      for (let done = false; !done; ) {
        const seen = [...witnessed.keys()];
        const { settled, caughtUp, checkpoint } = await store.write((tx) => signNext(tx, seen));
        for (const id of settled) witnessed.delete(id);
        done = caughtUp;
        if (!checkpoint) continue;
        own = { seq: checkpoint.seq, hash: checkpoint.hash };
        log.info({ event: 'audit_checkpoint', checkpoint: formatCheckpoint(checkpoint) }, 'signed an audit checkpoint');
      }
    },
  };
}
