// The rules that must ask the outside world. The worker applies them after policy and just before it signs, and
// `keyward policy test` explains them. Each fails closed.
import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import type { Config, Profile } from '../config/config.ts';
import type { Name } from '../formats/names.ts';
import type { Dns } from '../network/dns.ts';
import { checkAddress } from '../policy/access.ts';
import { type Refusal, refuse } from '../policy/refusal.ts';
import type { Applicant } from './applicant.ts';
import { checkCaa } from './caa.ts';
import { openHook } from './hook.ts';
import { checkReverseDns } from './reverse-dns.ts';

export interface Screen {
  rule: string;
  check(applicant: Applicant, signal?: AbortSignal): Promise<Refusal | undefined>;
}

/** Only the rules that the profile sets, the cheapest first. */
export function screensFor(profile: Profile, { paths }: Config, dns: Dns): Screen[] {
  const { access, caa_identities: identities, hook } = profile;
  const screens: (Screen | false | undefined)[] = [
    (access.allow_from !== undefined || access.deny_from.length > 0) && {
      rule: 'address',
      check: byAddress(async (address) => checkAddress(address, access)),
    },
    access.reverse_dns !== 'off' && {
      rule: 'reverse_dns',
      check: byAddress((address, names, signal) => checkReverseDns(dns, address, names, access, signal)),
    },
    identities.length > 0 && {
      rule: 'caa',
      check: (applicant, signal) => checkCaa(dns, applicant, identities, signal),
    },
    hook && { rule: 'hook', check: openHook(hook, profile.name, paths.home) },
  ];
  return screens.filter((screen) => typeof screen === 'object');
}

/** Only an operator's request has no address to judge. Any other that lacks one is refused. */
function byAddress(
  check: (address: string, names: Name[], signal?: AbortSignal) => Promise<Refusal | undefined>,
): Screen['check'] {
  return async ({ protocol, address = '', names }, signal) => {
    if (protocol === 'operator') return undefined;
    if (isIP(address) === 0) return refuse('access_refused', "the client's address is not known");
    return check(ipaddr.process(address).toString(), names, signal);
  };
}
