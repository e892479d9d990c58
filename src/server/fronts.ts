// The network side of a process: its listeners, what they serve, and their certificate.

import type { Config } from '../config/config.ts';
import { isLocal } from '../config/issuers.ts';
import { messageOf } from '../errors.ts';
import { MINUTE, SECOND } from '../formats/duration.ts';
import { readCertificates } from '../issuer-info/authority.ts';
import { createIssuerInfo } from '../issuer-info/issuer-info.ts';
import { repeat } from '../repeat.ts';
import type { Runtime } from '../runtime.ts';
import { buildApps, type Host } from './apps.ts';
import { bindingsFor, takesClientCertificates } from './bindings.ts';
import { issuedIdentity } from './issued-identity.ts';
import { type Listener, listen, type TlsIdentity } from './listener.ts';
import { readOwnIdentity } from './own-identity.ts';
import type { Part } from './part.ts';
import type { Role } from './roles.ts';

export async function startFronts(runtime: Runtime, first: Config, roles: Role[]): Promise<Part> {
  const { store, clock, log, metrics } = runtime;
  const bindings = bindingsFor(first, roles);
  const needsIdentity = bindings.some(({ tls }) => tls);
  const issuerInfo = createIssuerInfo(store, clock);
  const listeners: Listener[] = [];
  let identity: TlsIdentity | undefined;
  let issued: ReturnType<typeof issuedIdentity> | undefined;
  let stopping = false;

  function unreadiness(): string | undefined {
    if (stopping) return 'stopping';
    return needsIdentity && !identity ? "waiting for a worker to issue the listeners' certificate" : undefined;
  }

  const host: Host = { ...runtime, roles, issuerInfo, unreadiness };

  async function build(config: Config) {
    for (const [name, issuer] of config.issuers) if (isLocal(issuer)) await issuerInfo.active(name);
    return { config, own: needsIdentity ? readOwnIdentity(config) : undefined, apps: await buildApps(host, config) };
  }

  let current = await build(first);

  async function refreshIdentity(): Promise<void> {
    if (!needsIdentity) return;
    const { own, config } = current;
    if (!own) issued ??= issuedIdentity(runtime, issuerInfo, config);
    const next = own ?? (await issued?.(config));
    if (!next || next.cert === identity?.cert || config !== current.config) return;
    identity = next;
    const [{ notAfter }] = readCertificates(Buffer.from(next.cert));
    metrics.listenerNotAfter.reset();
    metrics.listenerNotAfter.set({ source: own ? 'file' : 'ca' }, notAfter / 1000);
    for (const listener of listeners) listener.setIdentity(next);
    log.info({ event: 'listener_certificate_loaded' }, 'the listeners have their certificate');
  }

  function askForCertificates(): void {
    for (const [index, { key }] of bindings.entries())
      listeners[index]?.askForCertificates(takesClientCertificates(key, current.config, roles));
  }

  async function drain(deadline: Promise<void>): Promise<void> {
    stopping = true;
    await Promise.all(listeners.map((listener) => listener.drain(deadline)));
    await current.apps.close();
  }

  try {
    await refreshIdentity();
    for (const binding of bindings) {
      const listener = await listen(binding, (request, response) =>
        current.apps.handlers.get(binding.key)?.(request, response),
      );
      if (identity) listener.setIdentity(identity);
      listeners.push(listener);
    }
    askForCertificates();
  } catch (error) {
    await drain(Promise.resolve());
    throw error;
  }
  const waiting = unreadiness();
  if (waiting) log.warn({ event: 'listener_certificate_pending' }, waiting);

  const report = (error: unknown) =>
    log.warn({ event: 'listener_certificate_error', error: messageOf(error) }, 'not renewed');
  const restMs = () => (unreadiness() ? SECOND / 2 : Math.min(MINUTE / 4, current.config.server.tls_lifetime / 10));
  const renewing = repeat(restMs, refreshIdentity, report);

  return {
    async prepare(config) {
      const [old, next] = [current, await build(config)];
      return {
        discard: next.apps.close,
        commit() {
          current = next;
          askForCertificates();
        },
        async settle() {
          await old.apps.close();
          await refreshIdentity().catch(report);
        },
      };
    },
    async stop(deadline) {
      await Promise.all([drain(deadline), renewing.stop()]);
    },
  };
}
