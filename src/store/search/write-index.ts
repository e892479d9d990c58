// The index is cut into segments, and only the newest is written to. So a batch dirties the same few pages whether
// the inventory holds a thousand certificates or ten million, and a look-up costs one descent per segment.
import { sql } from 'kysely';
import { SECOND } from '../../formats/duration.ts';
import { timeOfId } from '../ids.ts';
import type { Tables } from '../schema.ts';
import { change, selectOne } from '../statement.ts';
import type { Transaction } from '../store.ts';
import { END_OF_TIME } from './spans.ts';
import { type Indexable, term, termsOf } from './terms.ts';

const SEGMENT_TERMS = 100_000;
/** One certificate can have hundreds of names, so a batch is bounded by its terms as well. */
const BATCH_TERMS = 12_000;
/** Rows with the same term share an entry unless more than this many others lie between them. */
const NEAR_ROWS = 8;

type Entry = [term: string, time: number, length: number];

const newestSegment = selectOne((db, _: object) =>
  db.selectFrom('segments').selectAll().orderBy('id', 'desc').limit(1),
);

const saveSegment = change((db, p: Tables['segments']) =>
  db
    .insertInto('segments')
    .values(p)
    .onConflict((on) => on.column('id').doUpdateSet({ size: p.size, oldest: p.oldest, newest: p.newest })),
);

const insertEntries = change((db, p: { segment: number; entries: string }, dialect) =>
  db
    .insertInto('terms')
    .columns(['segment', 'term', 'time', 'length'])
    .expression(
      // Without the `where`, SQLite would read `on conflict` as the start of a join.
      sql`select ${p.segment}, value ->> 0, cast(value ->> 1 as bigint), cast(value ->> 2 as bigint) from ${
        dialect === 'sqlite' ? sql`jsonb_each(${p.entries})` : sql`jsonb_array_elements(${p.entries}::jsonb)`
      } where true`,
    )
    .onConflict((on) => on.doNothing()),
);

/** Indexes as many of the rows as make one batch, and returns those. The caller must hold the indexer's turn. */
export async function indexCertificates<Row extends Indexable>(tx: Transaction, rows: Row[]): Promise<Row[]> {
  const certificates = [];
  let count = 0;
  for (const row of rows) {
    const terms = termsOf(row);
    certificates.push({ time: timeOfId(row.id), terms });
    count += terms.length;
    if (count > BATCH_TERMS) break;
  }
  const taken = rows.slice(0, certificates.length);
  const records = taken.map(({ issuedAt, requester }) => ({ time: issuedAt, terms: [term.actor(requester)] }));

  const last = await newestSegment(tx, {});
  const fresh = { id: (last?.id ?? 0) + 1, size: 0, oldest: END_OF_TIME, newest: 0 };
  const segment = last && last.size < SEGMENT_TERMS ? last : fresh;
  const entries = [certificates, records].flatMap((batch) => entriesOf(batch, (last?.newest ?? 0) - SECOND));
  const times = [...certificates, ...records].map(({ time }) => time);
  await insertEntries(tx, { segment: segment.id, entries: JSON.stringify(entries) });
  await saveSegment(tx, {
    id: segment.id,
    size: segment.size + entries.length,
    oldest: Math.min(segment.oldest, ...times),
    newest: Math.max(segment.newest, ...times),
  });
  return taken;
}

/** A row from before `lateBefore` lies among any number of others, so no entry is stretched from it. */
function entriesOf(batch: { time: number; terms: string[] }[], lateBefore: number): Entry[] {
  const entries: Entry[] = [];
  const open = new Map<string, { entry: Entry; rank: number }>();
  for (const [rank, { time, terms }] of batch.toSorted((a, b) => a.time - b.time).entries()) {
    for (const each of terms) {
      const found = open.get(each);
      if (found && rank - found.rank <= NEAR_ROWS && found.entry[1] >= Math.min(lateBefore, time)) {
        found.entry[2] = time - found.entry[1];
        found.rank = rank;
      } else {
        const entry: Entry = [each, time, 0];
        entries.push(entry);
        open.set(each, { entry, rank });
      }
    }
  }
  return entries;
}
