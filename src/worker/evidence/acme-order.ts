import { KeywardError } from '../../errors.ts';
import { accountKey, readNewOrder } from '../../formats/acme.ts';
import { parseJws, thumbprint, verifyJws } from '../../formats/jws.ts';
import { type Name, parseName } from '../../formats/names.ts';
import type { AcmeEvidence } from '../../store/evidence.ts';

/** A template or a date counts only if the client itself asked for it, in an order for these very names. */
export function checkOrderedTerms({ order }: AcmeEvidence, accountPath: string, names: Name[]) {
  if (!order) return undefined;
  const jws = parseJws(order.jws);
  verifyJws(jws, accountKey(order.jwk));
  const { identifiers, profile, notBefore, notAfter } = readNewOrder(jws);
  const ordered = new Set(identifiers.map(({ value }) => parseName(value).value));
  if (
    !jws.header.kid?.endsWith(accountPath) ||
    ordered.size !== names.length ||
    !names.every(({ value }) => ordered.has(value))
  ) {
    throw new KeywardError('evidence_invalid', 'its terms come from another order');
  }
  return { terms: { template: profile || undefined, notBefore, notAfter }, thumbprint: thumbprint(order.jwk) };
}
