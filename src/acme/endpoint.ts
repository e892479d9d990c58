import type { Config, Profile } from '../config/config.ts';
import { acmePaths } from '../formats/acme.ts';
import type { Jws } from '../formats/jws.ts';
import type { PublicKey } from '../formats/keys.ts';
import type { IssuerInfo } from '../issuer-info/issuer-info.ts';
import type { OutsideInfo } from '../issuer-info/outside.ts';
import type { Runtime } from '../runtime.ts';
import type { SecretBox } from '../secrets/secrets.ts';
import type { AccountRow } from '../store/schema.ts';
import type { Store } from '../store/store.ts';
import type { Nonces } from './nonces.ts';

/** One profile's ACME server. */
export interface Endpoint extends Runtime {
  config: Config;
  profile: Profile;
  issuerInfo: IssuerInfo;
  outside: OutsideInfo;
  nonces: Nonces;
  secrets: SecretBox;
  urls: ReturnType<typeof urlsFor>;
}

/** A POST whose signature, URL and nonce have been checked. */
export interface Call {
  endpoint: Endpoint;
  jws: Jws;
  /** The request as it came, for the worker to check again. */
  text: string;
  key: PublicKey;
  /** Present when the request named an account by `kid`. */
  account?: AccountRow;
  params: { id?: string; type?: string; after?: string };
  address: string;
  traceId: string;
  now: number;
  /** The only way for a handler to change anything: it spends the nonce in the same transaction. */
  write: Store['write'];
}

export type AccountCall = Call & { account: AccountRow };

export interface Reply {
  status?: number;
  /** An object is sent as JSON. */
  body?: object | string;
  headers?: Record<string, string>;
  links?: string[];
}

export const link = (url: string, relation: string) => `<${url}>;rel="${relation}"`;

/** URLs come from the configuration, never from a request's Host header. */
export function urlsFor(origin: string, profile: string) {
  const base = origin + acmePaths.base(profile);
  return {
    base,
    directory: `${base}/directory`,
    account: (id: string) => origin + acmePaths.account(profile, id),
    orders: (accountId: string) => `${origin}${acmePaths.account(profile, accountId)}/orders`,
    order: (id: string) => `${base}/order/${id}`,
    finalize: (id: string) => origin + acmePaths.finalize(profile, id),
    authorization: (id: string) => `${base}/authz/${id}`,
    challenge: (id: string, type: string) => `${base}/challenge/${id}/${type}`,
    certificate: (id: string) => `${base}/cert/${id}`,
  };
}
