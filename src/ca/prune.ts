import { PUBLIC, replaceFile } from '../files.ts';
import type { Certificate } from '../formats/x509.ts';
import { authorityId } from '../issuer-info/authority.ts';
import type { Session } from '../operations/session.ts';
import { lastExpiry } from '../store/certificates.ts';
import { auditChange, intermediatesOf, localIssuers } from './change.ts';
import { formatLedger, type Intermediate, ledgerFile } from './ledger.ts';
import { isRevoked, readRootCrls, readRoots, writeRoots } from './roots.ts';

/**
 * Drops the intermediates that no certificate depends on any more, and then the roots that nothing is under. No key is
 * deleted. Returns the ids of what was dropped.
 */
export async function pruneHierarchy(session: Session): Promise<string[]> {
  const { config, store, clock } = session;
  const { paths } = config;
  const crls = readRootCrls(paths);
  const dropped: Certificate[] = [];
  const ledgers = new Map<string, Intermediate[]>();
  for (const issuer of localIssuers(session)) {
    const kept: Intermediate[] = [];
    for (const intermediate of intermediatesOf(session, issuer)) {
      const [certificate] = intermediate.chain;
      const until = (await lastExpiry(store, { authorityId: authorityId(certificate) }))?.notAfter ?? 0;
      if (kept.length === 0 || (until >= clock() && !isRevoked(intermediate.chain, crls))) kept.push(intermediate);
      else dropped.push(certificate);
    }
    if (kept.length > 0) ledgers.set(issuer, kept);
  }

  const inUse = [...ledgers.values()].flat().flatMap(({ chain }) => chain);
  // The newest root stays in any case: it may be waiting for clients to learn it.
  const all = readRoots(paths);
  const roots = all.filter((root, index) => index === 0 || inUse.some(({ der }) => der.equals(root.der)));
  const ids = [...new Set([...dropped, ...all.filter((root) => !roots.includes(root))].map(authorityId))];
  if (ids.length === 0) return ids;

  await auditChange(session, 'ca_pruned', { cas: ids });
  for (const [issuer, kept] of ledgers)
    replaceFile(ledgerFile(paths, issuer), formatLedger(kept.map(({ entry }) => entry)), PUBLIC);
  writeRoots(paths, roots);
  return ids;
}
