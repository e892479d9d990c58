import type { Config } from '../config/config.ts';
import type { Issuer } from '../issuers/issuer.ts';
import { openLocalIssuer } from '../issuers/local.ts';
import { createDns } from '../network/dns.ts';
import type { Runtime } from '../runtime.ts';
import { readSealKey, type SealKey } from '../seals/seals.ts';
import { createValidator } from './validation/index.ts';

/** Everything that jobs need from one configuration. A job keeps the one it started with through a reload. */
export interface Worker extends Runtime {
  config: Config;
  issuers: Map<string, Issuer>;
  sealKeys: { worker: SealKey<'worker'>; operator: SealKey<'operator'> };
  validate: ReturnType<typeof createValidator>;
  close(): Promise<void>;
}

export async function openWorker(runtime: Runtime, config: Config): Promise<Worker> {
  const { paths, validation } = config;
  const sealKeys = { worker: readSealKey(paths, 'worker'), operator: readSealKey(paths, 'operator') };
  const dns = createDns({ resolvers: validation.resolvers, timeoutMs: validation.timeout });
  const validate = createValidator(dns, {
    httpPort: validation.http_port,
    httpsPort: validation.https_port,
    tlsPort: validation.tls_port,
    timeoutMs: validation.timeout,
    allowLoopback: validation.allow_loopback,
    denyAddresses: validation.deny_addresses,
  });
  const issuers = new Map<string, Issuer>();

  async function close(): Promise<void> {
    dns.close();
    await Promise.all([...issuers.values()].map((issuer) => issuer.close()));
  }

  try {
    for (const name of config.issuers.keys()) issuers.set(name, await openLocalIssuer(name, config, runtime));
  } catch (error) {
    await close();
    throw error;
  }
  return { ...runtime, config, issuers, sealKeys, validate, close };
}
