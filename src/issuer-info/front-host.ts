import type { Runtime } from '../runtime.ts';
import type { IssuerInfo } from './issuer-info.ts';

/** What a front gets from its process. It lasts through reloads, while routes are built anew for each. */
export interface FrontHost extends Runtime {
  issuerInfo: IssuerInfo;
}

/** State that a front makes on first use and keeps for the life of its process, such as a delegated key. */
export function keptThroughReloads<T>(make: (host: FrontHost) => T): (host: FrontHost) => T {
  const kept = new WeakMap<FrontHost, T>();
  return (host) => {
    const value = kept.get(host) ?? make(host);
    kept.set(host, value);
    return value;
  };
}
