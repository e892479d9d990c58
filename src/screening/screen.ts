// The rules that must ask the outside world. The worker applies them after policy and just before it signs, and
// `keyward policy test` explains them. Each fails closed.
import type { Config, Profile } from '../config/config.ts';
import type { Dns } from '../network/dns.ts';
import { checkAddress } from '../policy/access.ts';
import type { Applicant, Finding } from './applicant.ts';
import { checkCaa } from './caa.ts';
import { openHook } from './hook.ts';
import { checkReverseDns } from './reverse-dns.ts';

export interface Screen {
  rule: string;
  check(applicant: Applicant, signal?: AbortSignal): Promise<Finding | undefined>;
}

/** Only the rules that the profile sets, the cheapest first. An operator's request has no address to judge. */
export function screensFor(profile: Profile, { paths }: Config, dns: Dns): Screen[] {
  const { access, caa_identities: identities, hook } = profile;
  const screens: (Screen | false | undefined)[] = [
    (access.allow_from !== undefined || access.deny_from.length > 0) && {
      rule: 'address',
      check: async ({ address }) => (address === undefined ? undefined : checkAddress(address, access)),
    },
    access.reverse_dns !== 'off' && {
      rule: 'reverse_dns',
      check: async ({ address, names }, signal) =>
        address === undefined ? undefined : checkReverseDns(dns, address, names, access, signal),
    },
    identities.length > 0 && {
      rule: 'caa',
      check: (applicant, signal) => checkCaa(dns, applicant, identities, signal),
    },
    hook && { rule: 'hook', check: openHook(hook, profile.name, paths.home) },
  ];
  return screens.filter((screen) => typeof screen === 'object');
}
