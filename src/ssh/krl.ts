// OpenSSH checks no signature on a KRL, so a front builds it from the inventory, and a revocation shows at once.
import { setImmediate as yieldToOthers } from 'node:timers/promises';
import { type Clock, DAY, HOUR } from '../formats/duration.ts';
import { encodeKrl } from '../formats/ssh-krl.ts';
import { revocationsAfter } from '../store/certificates.ts';
import { timeOfId } from '../store/ids.ts';
import { readMeta } from '../store/meta.ts';
import { allSshKeys, blockedSshKeysAfter } from '../store/ssh.ts';
import { paged } from '../store/statement.ts';
import type { Reader } from '../store/store.ts';

export function createKrlSource(db: Reader, clock: Clock): () => Promise<{ revision: string; bytes: Buffer }> {
  let held: { revision: string; builtAt: number; bytes: Promise<Buffer> } | undefined;
  return async () => {
    const revision = (await readMeta(db, 'krl_revision')) ?? '0';
    const now = clock();
    if (held?.revision !== revision || now - held.builtAt > HOUR) {
      // One build at a time, however many hosts ask during a run of revocations.
      const bytes = Promise.allSettled([held?.bytes]).then(() => buildKrl(db, revision, now));
      held = { revision, builtAt: now, bytes };
      bytes.catch(() => {
        if (held?.bytes === bytes) held = undefined;
      });
    }
    return { revision, bytes: await held.bytes };
  };
}

async function buildKrl(db: Reader, revision: string, now: number): Promise<Buffer> {
  const certificates = [];
  for (const [authorityId, caKey] of new Map((await allSshKeys(db, {})).map(({ id, blob }) => [id, blob]))) {
    const serials: bigint[] = [];
    // An entry outlives its certificate by a day, for hosts whose clocks are behind.
    const query = { authorityId, expiringAfter: now - DAY };
    for await (const page of paged<{ id: string; serial: string }>((last) =>
      revocationsAfter(db, { ...query, after: last?.id ?? '' }),
    )) {
      serials.push(...page.map(({ serial }) => BigInt(`0x${serial}`)));
      await yieldToOthers();
    }
    certificates.push({ caKey, serials });
  }
  const keyFingerprints: string[] = [];
  for await (const page of paged<{ keyHash: string; sshFingerprint: string }>((last) =>
    blockedSshKeysAfter(db, { after: last?.keyHash ?? '' }),
  )) {
    keyFingerprints.push(...page.map(({ sshFingerprint }) => sshFingerprint));
  }
  return encodeKrl({ version: BigInt(timeOfId(revision)), generatedAt: now, certificates, keyFingerprints });
}
