import type { KeyObject } from 'node:crypto';
import { MINUTE } from '../formats/duration.ts';
import { timestamp } from '../formats/text.ts';
import { checkpointsAfter, findCheckpointRow, recordPlacesAfter, recordsWithIds } from '../store/audit-chain.ts';
import { idAt, timeOfId } from '../store/ids.ts';
import type { CheckpointRow } from '../store/schema.ts';
import { paged } from '../store/statement.ts';
import type { Reader } from '../store/store.ts';
import type { Segment } from './archive-file.ts';
import { digestOf, entriesOf, type Head, hashOf, isAuthentic, type SignedHead } from './checkpoint.ts';

export interface Finding {
  kind: 'changed' | 'removed' | 'inserted' | 'chain_broken' | 'tail_cut' | 'rolled_back';
  /** The first record that it concerns, where that can be told. */
  record: string | null;
  detail: string;
}

/** How much earlier than the records before it an honest one can be: a slow commit, or a replica's clock. */
const LATENESS = 10 * MINUTE;

export async function* storedSegments(db: Reader, after: number): AsyncGenerator<Segment> {
  for await (const page of paged<CheckpointRow>((last) => checkpointsAfter(db, { after: last?.seq ?? after }))) {
    for (const checkpoint of page) {
      const records = await recordsWithIds(db, { ids: JSON.stringify([...entriesOf(checkpoint).keys()]) });
      yield { checkpoint, records };
    }
  }
}

/** Follows the chain from `start`, one segment at a time. */
export function createWalk(start: Head, publicKey: KeyObject, kept?: SignedHead) {
  let head = start;
  /** The newest time that the chain has reached. A record from well before it was slipped in afterwards. */
  let horizon = 0;
  const isBackdated = (id: string, at: number) => Math.min(timeOfId(id) || 0, at) < horizon - LATENESS;

  function* step({ checkpoint, records }: Segment): Generator<Finding> {
    const entries = entriesOf(checkpoint);
    const [first = null] = entries.keys();
    const { seq } = checkpoint;
    if (seq !== head.seq + 1) {
      yield {
        kind: 'chain_broken',
        record: first,
        detail: `checkpoint ${seq} follows ${head.seq}: what lay before this record was removed`,
      };
    } else if (hashOf(head, checkpoint) !== checkpoint.hash || !isAuthentic(checkpoint, publicKey)) {
      yield {
        kind: 'chain_broken',
        record: first,
        detail: `checkpoint ${seq}, which starts at this record, is not as the worker signed it`,
      };
    }
    if (kept?.seq === seq && kept.hash !== checkpoint.hash) {
      yield {
        kind: 'tail_cut',
        record: first,
        detail: `checkpoint ${seq} is not the one that was kept: the trail was cut and grown again`,
      };
    }

    const found = new Map(records.map((record) => [record.id, record]));
    let newest = horizon;
    for (const [id, digest] of entries) {
      const record = found.get(id);
      found.delete(id);
      if (!record) yield { kind: 'removed', record: id, detail: `checkpoint ${seq} lists it, and it is gone` };
      else if (digestOf(record) !== digest)
        yield { kind: 'changed', record: id, detail: `it is not what checkpoint ${seq} signed` };
      else if (isBackdated(id, record.at))
        yield {
          kind: 'inserted',
          record: id,
          detail: `it is dated well before ${timestamp(horizon)}, which the trail had reached`,
        };
      else newest = Math.max(newest, Math.min(record.at, checkpoint.at));
    }
    for (const id of found.keys()) yield { kind: 'inserted', record: id, detail: `checkpoint ${seq} does not list it` };
    horizon = newest;
    head = checkpoint;
  }

  return { step, head: () => head, isLate: (id: string) => id < idAt(horizon - LATENESS) };
}

/** Looks at every stored record for one that no checkpoint lists. Returns how many still wait to be chained. */
export async function findUnlisted(
  db: Reader,
  isLate: (id: string) => boolean,
  report: (finding: Finding) => void,
): Promise<number> {
  let waiting = 0;
  for await (const page of paged<{ id: string; checkpoint: number | null }>((last) =>
    recordPlacesAfter(db, { after: last?.id ?? '' }),
  )) {
    const lists = new Map<number, Map<string, string> | undefined>();
    for (const { id, checkpoint: seq } of page) {
      if (seq !== null && !lists.has(seq)) {
        const checkpoint = await findCheckpointRow(db, { seq });
        lists.set(seq, checkpoint && entriesOf(checkpoint));
      }
      if (seq === null && !isLate(id)) waiting++;
      else if (seq === null || !lists.get(seq)?.has(id))
        report({ kind: 'inserted', record: id, detail: 'no checkpoint lists it' });
    }
  }
  return waiting;
}
