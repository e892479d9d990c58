// Limits are counted in the database, so replicas share them. They come before policy: only a request that passes
// them can add to the audit trail.

import { type AuditEvent, audit, refusalEvent } from '../audit/audit.ts';
import { HOUR, MINUTE } from '../formats/duration.ts';
import type { Name } from '../formats/names.ts';
import { networkOf } from '../formats/names.ts';
import type { Refusal } from '../policy/refusal.ts';
import { countEvent, failedValidationsKey, refusalsKey, runningCounters } from '../store/counters.ts';
import { openOrders } from '../store/orders.ts';
import type { Transaction } from '../store/store.ts';
import { takeTurn } from '../store/turns.ts';
import type { AccountCall, Call } from './endpoint.ts';
import { Problem, problemOfRefusal } from './problem.ts';

interface Limit {
  key: string;
  max: number;
  what: string;
}

function rateLimited(detail: string, waitMs: number): Problem {
  return new Problem('rateLimited', detail, {
    headers: { 'retry-after': String(Math.max(1, Math.ceil(waitMs / 1000))) },
  });
}

const overLimit = ({ max, what }: Limit, waitMs: number) =>
  rateLimited(`too many ${what}: the limit is ${max} an hour`, waitMs);

function refusalLimits({ endpoint, account, address }: Call): Limit[] {
  const max = endpoint.config.limits.refusals_per_hour;
  const byAddress = { key: refusalsKey(networkOf(address)), max: 10 * max, what: 'refused requests from this address' };
  if (!account) return [byAddress];
  return [{ key: refusalsKey(`acme:${account.id}`), max, what: 'refused requests by this account' }, byAddress];
}

/** Counts one event, and undoes the whole transaction if that is one too many. */
async function spend(tx: Transaction, limit: Limit, now: number): Promise<void> {
  const { count, resetAt } = await countEvent(tx, limit.key, now);
  if (count > limit.max) throw overLimit(limit, resetAt - now);
}

export function spendNewAccount(tx: Transaction, { endpoint, address, now }: Call): Promise<void> {
  const max = endpoint.config.limits.new_accounts_per_hour;
  return spend(tx, { key: `account ${networkOf(address)}`, max, what: 'new accounts from this address' }, now);
}

export function spendKeyChange(tx: Transaction, { endpoint, account, now }: AccountCall): Promise<void> {
  const max = endpoint.config.limits.key_changes_per_hour;
  return spend(tx, { key: `key-change ${account.id}`, max, what: 'key changes by this account' }, now);
}

export function checkNameCount({ endpoint }: Call, count: number): void {
  const max = endpoint.config.limits.names_per_order;
  if (count > max) throw rateLimited(`the order has ${count} names and the limit is ${max}; split it`, HOUR);
}

export async function checkHourlyLimits(call: AccountCall, names: Name[]): Promise<void> {
  const { endpoint, account, now } = call;
  const max = endpoint.config.limits.failed_validations_per_hour;
  const limits = [
    ...refusalLimits(call),
    ...names.map(({ value }) => ({
      key: failedValidationsKey(account.id, value),
      max,
      what: `failed validations of ${value}`,
    })),
  ];
  for (const counter of await runningCounters(endpoint.store, {
    keys: JSON.stringify(limits.map(({ key }) => key)),
    now,
  })) {
    const limit = limits.find(({ key }) => key === counter.key);
    if (limit && counter.count >= limit.max) throw overLimit(limit, counter.resetAt - now);
  }
}

/** Runs in the transaction that adds the order, so that orders placed together cannot all slip under the limit. */
export async function checkPendingOrders(tx: Transaction, { endpoint, account, now }: AccountCall): Promise<void> {
  const max = endpoint.config.limits.pending_orders;
  const [, open] = await Promise.all([
    takeTurn(tx, `orders ${account.id}`),
    openOrders(tx, { accountId: account.id, now }),
  ]);
  if (!open || open.count < max) return;
  const detail = `this account has ${open.count} unfinished orders, which is the limit; finish some, or let them expire`;
  throw rateLimited(detail, Math.min(10 * MINUTE, (open.firstExpiry ?? now) - now));
}

export function auditRefusal(call: Call, event: AuditEvent): Promise<void> {
  return call.write(async (tx) => {
    for (const limit of refusalLimits(call)) await spend(tx, limit, call.now);
    await audit(tx, call.now, event);
  });
}

/** Audits a refusal, and returns the problem to answer with. */
export async function refused(call: AccountCall, refusal: Refusal, names: string[]): Promise<Problem> {
  const detail = { protocol: 'acme', names, address: call.address };
  await auditRefusal(call, refusalEvent(`acme:${call.account.id}`, call.endpoint.profile.name, refusal, detail));
  return problemOfRefusal(refusal);
}
