import { setImmediate as yieldToOthers } from 'node:timers/promises';
import { encodeCrlEntry, encodeTbsCrl } from '../formats/crl.ts';
import { wholeSeconds } from '../formats/duration.ts';
import { keyIdentifier } from '../formats/keys.ts';
import type { SigningAuthority } from '../issuers/issuer.ts';
import { signStructure } from '../signers/sign.ts';
import { addFirstCrl, crlStates, replaceCrl } from '../store/authorities.ts';
import { revocationsAfter } from '../store/certificates.ts';
import type { CrlRow } from '../store/schema.ts';
import { paged } from '../store/statement.ts';
import type { Worker } from './worker.ts';

type CrlState = Awaited<ReturnType<typeof crlStates>>[number];

/** A CRL is due when it lacks a revocation, or a third of its time has gone. */
export function isDue({ revision, covered, thisUpdate, nextUpdate }: CrlState, lifetime: number, now: number): boolean {
  if (thisUpdate === null || nextUpdate === null || covered !== revision) return true;
  return now >= thisUpdate + Math.min(lifetime, nextUpdate - thisUpdate) / 3;
}

/** Signs until the stored CRL is current. One signature covers every revocation that came before it. */
export async function refreshCrl(worker: Worker, authority: SigningAuthority): Promise<void> {
  for (;;) {
    const state = (await crlStates(worker.store, {})).find(({ id }) => id === authority.id);
    if (!state || !isDue(state, worker.config.crl.lifetime, worker.clock())) return;
    const crl = await signCrl(worker, authority, state);
    const previous = state.number;
    // If another worker got there first, ours is dropped unseen and we look at theirs.
    if (
      await worker.store.write((tx) =>
        previous === null ? addFirstCrl(tx, crl) : replaceCrl(tx, { ...crl, previous }),
      )
    ) {
      worker.log.info({ event: 'crl_published', ca: authority.id, number: crl.number }, 'published a CRL');
      return;
    }
  }
}

async function signCrl(
  { store, config, clock }: Worker,
  authority: SigningAuthority,
  state: CrlState,
): Promise<CrlRow> {
  const authorityId = authority.id;
  // RFC 5280 §3.3: an entry stays until a CRL issued after the certificate's expiry has carried it.
  const expiringAfter = (state.thisUpdate ?? 0) - config.crl.lifetime;
  const entries: Buffer[] = [];
  type Revocation = Awaited<ReturnType<typeof revocationsAfter>>[number];
  const pages = paged<Revocation>((last) =>
    revocationsAfter(store, { authorityId, after: last?.id ?? '', expiringAfter }),
  );
  for await (const page of pages) {
    entries.push(Buffer.concat(page.map(encodeCrlEntry)));
    await yieldToOthers();
  }

  const now = clock();
  const [certificate] = authority.chain;
  const thisUpdate = wholeSeconds(now);
  // Taken from the clock, so that numbers rise even after the database is restored from a backup.
  const dates = {
    number: Math.max(now, (state.number ?? 0) + 1),
    thisUpdate,
    nextUpdate: thisUpdate + config.crl.lifetime,
  };
  const authorityKeyId = certificate.subjectKeyId ?? keyIdentifier(certificate.publicKey);
  const der = await signStructure(authority.signer, (algorithm) =>
    encodeTbsCrl({ issuer: certificate.subject, authorityKeyId, entries, ...dates }, algorithm),
  );
  return { authorityId, revision: state.revision, der, ...dates };
}
