// Puts the worker's public material where fronts can read it, before it serves and before a reload takes effect.

import { existsSync } from 'node:fs';
import { audit, SELF } from '../audit/audit.ts';
import { ledgerFile } from '../ca/ledger.ts';
import { KeywardError } from '../errors.ts';
import { readInput } from '../files.ts';
import { parseCrl } from '../formats/crl.ts';
import { readDer } from '../formats/pem.ts';
import { type Certificate, fingerprint, isSignedBy } from '../formats/x509.ts';
import { authorityId, certificatesPem, isRoot } from '../issuer-info/authority.ts';
import { addFirstCrl, allAuthorities, crlNumber, publishAuthority, replaceCrl } from '../store/authorities.ts';
import type { AuthorityRow } from '../store/schema.ts';
import type { Transaction } from '../store/store.ts';
import { takeTurn } from '../store/turns.ts';
import { refreshCrl } from './crl.ts';
import type { Worker } from './worker.ts';
import { signingAuthorities } from './worker.ts';

export async function publishAuthorities(worker: Worker): Promise<void> {
  const authorities = signingAuthorities(worker);
  const roots = authorities.flatMap(({ chain }) => chain.filter(isRoot));
  await worker.store.write(async (tx) => {
    await takeTurn(tx, 'authorities');
    const stored = await allAuthorities(tx, {});
    const rows = rowsFor(worker, roots);
    requirePinned(worker, stored, rows);
    for (const row of rows.values()) {
      await publishAuthority(tx, row);
      if (stored.some(({ id }) => id === row.id)) continue;
      const detail = { id: row.id, issuer: row.issuer, fingerprint: fingerprint(row.certificate) };
      await audit(tx, worker.clock(), { event: 'ca_created', actor: SELF, profile: null, detail });
    }
    await storeRootCrls(tx, worker.config.paths.rootCrl, roots);
  });
  for (const authority of authorities) await refreshCrl(worker, authority);
}

function rowsFor({ issuers }: Worker, roots: Certificate[]): Map<string, AuthorityRow> {
  const rows = new Map<string, AuthorityRow>();
  for (const root of roots) {
    const id = authorityId(root);
    rows.set(id, { id, issuer: null, status: 'root', certificate: root.der, chain: '', revision: 0 });
  }
  for (const [issuer, { authorities }] of issuers) {
    for (const [index, { id, chain }] of authorities.entries()) {
      const status = index === 0 ? 'active' : 'retired';
      const intermediates = certificatesPem(chain.filter((certificate) => !isRoot(certificate)));
      rows.set(id, { id, issuer, status, certificate: chain[0].der, chain: intermediates, revision: 0 });
    }
  }
  return rows;
}

/** The database pins each issuer's identity, so a worker with another CA cannot quietly take its place. */
function requirePinned({ config, issuers }: Worker, stored: AuthorityRow[], ours: Map<string, AuthorityRow>): void {
  for (const { id, issuer, status } of stored) {
    if (issuer === null || status !== 'active' || !issuers.has(issuer) || ours.has(id)) continue;
    const fault = `the database belongs to the CA ${id}, which ${ledgerFile(config.paths, issuer)} does not list`;
    const fix = 'copy data/ca and data/keys from the worker that has that CA, or use another database';
    throw new KeywardError('ca_identity_mismatch', `${fault}; ${fix}`);
  }
}

/** A root's CRL is signed ahead of time, while its key is at hand, and only copied here. */
async function storeRootCrls(tx: Transaction, file: string, roots: Certificate[]): Promise<void> {
  if (!existsSync(file)) return;
  for (const der of readDer(readInput(file, "the root's CRL"), ['X509 CRL'])) {
    const crl = parseCrl(der);
    const root = roots.find(({ publicKey }) => isSignedBy(crl, publicKey));
    if (!root) continue;
    const { thisUpdate, nextUpdate = root.notAfter } = crl;
    const row = {
      authorityId: authorityId(root),
      number: Number(crl.number ?? 0),
      revision: 0,
      thisUpdate,
      nextUpdate,
      der,
    };
    const stored = await crlNumber(tx, row);
    if (!stored) await addFirstCrl(tx, row);
    else if (stored.number < row.number) await replaceCrl(tx, { ...row, previous: stored.number });
  }
}
