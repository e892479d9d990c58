// RFC 8555 §7.4.
import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import { challengesFor } from '../formats/acme.ts';
import { HOUR } from '../formats/duration.ts';
import { parseJson } from '../formats/json.ts';
import type { Name } from '../formats/names.ts';
import { offerTerms } from '../policy/decide.ts';
import { type Refusal, refuseNames } from '../policy/refusal.ts';
import { MAX_BACKDATING } from '../policy/validity.ts';
import { insertAuthorization, validAuthorizations } from '../store/authorizations.ts';
import { newId } from '../store/ids.ts';
import { insertOrder } from '../store/orders.ts';
import type { AuthorizationRow, OrderRow } from '../store/schema.ts';
import type { AccountCall, Reply } from './endpoint.ts';
import { readIdentifiers } from './identifiers.ts';
import { checkHourlyLimits, checkNameCount, checkPendingOrders, refused } from './limits.ts';
import { orderReply, stateOfOpenOrder } from './orders.ts';

const ORDER_LIFETIME = 24 * HOUR;

const time = z.iso
  .datetime({ offset: true, error: 'expected an RFC 3339 time' })
  .nullish()
  .transform((text) => (text ? Date.parse(text) : undefined));

const newOrderSchema = z.object({
  identifiers: z.array(z.object({ type: z.string(), value: z.string() })).min(1, 'name at least one'),
  notBefore: time,
  notAfter: time,
  profile: z.string().nullish(),
});

export async function newOrder(call: AccountCall): Promise<Reply> {
  const { endpoint, account, now } = call;
  const { profile } = endpoint;
  const {
    identifiers,
    notBefore,
    notAfter,
    profile: template,
  } = parseJson(newOrderSchema, call.jws.payload, 'the payload');
  checkNameCount(call, identifiers.length);
  const names = readIdentifiers(identifiers);
  const values = names.map(({ value }) => value);

  const [reusable] = await Promise.all([reusableAuthorizations(call, values), checkHourlyLimits(call, names)]);
  const issuer = await endpoint.issuerInfo.active(profile.issuer);
  const wish = { names, notBefore, notAfter, template: template || undefined };
  const offer = offerTerms(wish, profile.policy, issuer.certificate, now);
  const terms = offer.kind === 'refused' ? offer : (checkProvable(call, names) ?? offer);
  if (terms.kind === 'refused') throw await refused(call, terms, values);

  const expiresAt = now + Math.min(ORDER_LIFETIME, profile.authorization_lifetime);
  const authorizations = values.map((name) => reusable.get(name) ?? pendingAuthorization(call, name, expiresAt));
  const order: OrderRow = {
    id: newId(now),
    accountId: account.id,
    state: 'open',
    names: values.join(' '),
    authorizationIds: JSON.stringify(authorizations.map(({ id }) => id)),
    template: terms.template.name,
    notBefore: notBefore === undefined ? null : terms.notBefore,
    notAfter: notAfter === undefined ? null : terms.notAfter,
    // It ends as soon as any part of it could no longer be honoured.
    expiresAt: Math.min(
      expiresAt,
      notAfter ?? expiresAt,
      (notBefore ?? now) + MAX_BACKDATING,
      ...authorizations.map((authorization) => authorization.expiresAt),
    ),
  };
  await call.write(async (tx) => {
    const fresh = authorizations.filter(({ status }) => status === 'pending');
    await Promise.all([
      checkPendingOrders(tx, call),
      insertOrder(tx, order),
      ...fresh.map((row) => insertAuthorization(tx, row)),
    ]);
  });
  return { ...orderReply(endpoint, order, stateOfOpenOrder(order, authorizations, now)), status: 201 };
}

function checkProvable({ endpoint }: AccountCall, names: Name[]): Refusal | undefined {
  const unprovable = names.filter((name) => challengesFor(name, endpoint.profile.challenges).length === 0);
  const faults = unprovable.map(({ value }) => ({
    name: value,
    detail: `no challenge of this profile can prove ${value}`,
  }));
  return refuseNames('name_refused', faults);
}

/** Only those with enough time left for the client to finish the new order. */
async function reusableAuthorizations({ endpoint: { store, profile }, account, now }: AccountCall, names: string[]) {
  const until = now + Math.min(HOUR, profile.authorization_lifetime / 2);
  const rows = await validAuthorizations(store, { accountId: account.id, names: JSON.stringify(names), until });
  const offered = rows.filter(({ challenge }) => profile.challenges.some((type) => type === challenge));
  return new Map(offered.map((row) => [row.name, row]));
}

function pendingAuthorization({ account, now }: AccountCall, name: string, expiresAt: number): AuthorizationRow {
  const unproved = { challenge: null, error: null, validatedAt: null, thumbprint: null, seal: null };
  const token = randomBytes(32).toString('base64url');
  return { id: newId(now), accountId: account.id, name, token, status: 'pending', ...unproved, expiresAt };
}
