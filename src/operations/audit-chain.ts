import { z } from 'zod';
import { formatSegment, readArchive, type Segment } from '../audit/archive-file.ts';
import { audit } from '../audit/audit.ts';
import { entriesOf, formatCheckpoint, GENESIS, type Head, isAuthentic, type SignedHead } from '../audit/checkpoint.ts';
import { readAuditPublicKey } from '../audit/keys.ts';
import { findRollbacks } from '../audit/rollbacks.ts';
import { createWalk, type Finding, findUnlisted, storedSegments } from '../audit/verify.ts';
import { KeywardError } from '../errors.ts';
import { createSynced } from '../files.ts';
import { parseJson } from '../formats/json.ts';
import { timestamp } from '../formats/text.ts';
import { isSealed, readSealKey, seal, statements } from '../seals/seals.ts';
import { checkpointsAfter, dropCheckpoint, dropRecords, newestCheckpoint } from '../store/audit-chain.ts';
import { readMeta, setMeta } from '../store/meta.ts';
import type { Session } from './session.ts';

const MAX_FINDINGS = 100;
const markerSchema = z.object({ seq: z.int(), hash: z.string(), seal: z.string() });

export async function currentCheckpoint({ store }: Session) {
  const newest = await newestCheckpoint(store, {});
  if (!newest) throw new KeywardError('no_worker', 'no worker has signed a checkpoint yet; start `keyward serve`');
  return { checkpoint: formatCheckpoint(newest), time: timestamp(newest.at) };
}

/** Where the stored chain starts. The marker is sealed, or removing the oldest records would pass for archiving. */
async function archivedThrough({ store, config }: Session): Promise<Head | undefined> {
  const stored = await readMeta(store, 'audit_archived');
  if (stored === undefined) return GENESIS;
  const key = readSealKey(config.paths, 'operator');
  try {
    const marker = parseJson(markerSchema, stored, 'the marker');
    return isSealed(key, statements.archive(marker), marker.seal) ? marker : undefined;
  } catch {
    return undefined;
  }
}

export interface Verification {
  /** One that was kept elsewhere. The trail must reach it. */
  checkpoint?: SignedHead;
  /** Oldest first. They must lead up to what is stored. */
  archives?: string[];
  publicKeyFile?: string;
}

export async function verifyAudit(
  session: Session,
  { checkpoint: kept, archives = [], publicKeyFile }: Verification = {},
) {
  const { store, config } = session;
  const publicKey = readAuditPublicKey(publicKeyFile ?? config.paths.auditPublicKey);
  if (kept && !isAuthentic(kept, publicKey))
    throw new KeywardError('checkpoint_invalid', 'this CA did not sign that checkpoint');
  let findings: Finding[] = [];
  let faults = 0;
  let records = 0;
  const earliest = () =>
    findings.sort((a, b) => ((a.record ?? '~') < (b.record ?? '~') ? -1 : 1)).slice(0, MAX_FINDINGS);
  function report(finding: Finding): void {
    faults++;
    if (findings.push(finding) > 2 * MAX_FINDINGS) findings = earliest();
  }

  const archived = await archivedThrough(session);
  if (!archived)
    report({ kind: 'chain_broken', record: null, detail: 'no operator made the mark that says records were archived' });
  const start = archives.length > 0 ? GENESIS : (archived ?? GENESIS);
  const walk = createWalk(start, publicKey, kept);
  async function follow(segments: AsyncIterable<Segment>): Promise<void> {
    for await (const segment of segments) {
      for (const finding of walk.step(segment)) report(finding);
      for await (const finding of findRollbacks(store, segment.records)) report(finding);
      records += segment.records.length;
    }
  }
  for (const file of archives) await follow(readArchive(file));
  await follow(storedSegments(store, walk.head().seq));
  const { seq } = walk.head();
  if (kept && kept.seq > seq) {
    report({
      kind: 'tail_cut',
      record: null,
      detail: `the trail ends at checkpoint ${seq}, and checkpoint ${kept.seq} was kept`,
    });
  }
  const unchained = await findUnlisted(store, walk.isLate, report);
  return { intact: faults === 0, records, checkpoints: seq - start.seq, unchained, faults, findings: earliest() };
}

/** Moves the records that were chained before `before` into a new file. Nothing is deleted until that file is on disk. */
export async function archiveAudit(session: Session, file: string, before: number) {
  const { store, config, clock, actor } = session;
  const key = readSealKey(config.paths, 'operator');
  const start = await archivedThrough(session);
  const damaged = () =>
    new KeywardError('audit_damaged', 'the trail is not intact, so nothing was archived; see `keyward audit verify`');
  if (!start) throw damaged();
  const walk = createWalk(start, readAuditPublicKey(config.paths.auditPublicKey));
  // The newest checkpoint always stays, for workers to go on from.
  const newest = (await newestCheckpoint(store, {}))?.seq ?? 0;
  let records = 0;

  await createSynced(file, async (write) => {
    for await (const segment of storedSegments(store, start.seq)) {
      if (segment.checkpoint.at >= before || segment.checkpoint.seq >= newest) break;
      if ([...walk.step(segment)].length > 0) throw damaged();
      await write(formatSegment(segment));
      records += segment.records.length;
    }
    if (records === 0)
      throw new KeywardError('nothing_to_archive', `no records were chained before ${timestamp(before)}`);
  });

  const { seq, hash } = walk.head();
  const marker = JSON.stringify({ seq, hash, seal: seal(key, statements.archive({ seq, hash })) });
  await store.write(async (tx) => {
    await setMeta(tx, { name: 'audit_archived', value: marker });
    await audit(tx, clock(), { event: 'audit_archived', actor, profile: null, detail: { records, through: seq } });
  });
  // From the very start, to finish the work of an earlier run that was cut short.
  for (;;) {
    const old = (await checkpointsAfter(store, { after: 0 })).filter((checkpoint) => checkpoint.seq <= seq);
    if (old.length === 0) return { file, records, through_checkpoint: seq };
    for (const checkpoint of old) {
      await store.write(async (tx) => {
        await dropRecords(tx, { ids: JSON.stringify([...entriesOf(checkpoint).keys()]) });
        await dropCheckpoint(tx, checkpoint);
      });
    }
  }
}
