import type { RequestListener } from 'node:http';
import type { Config } from '../config/config.ts';
import type { IssuerInfo } from '../issuer-info/issuer-info.ts';
import { createOutsideInfo } from '../issuer-info/outside.ts';
import { createApp } from '../network/http.ts';
import { createDelegates, type Delegates } from '../ocsp/delegates.ts';
import { serveOcsp } from '../ocsp/routes.ts';
import type { Runtime } from '../runtime.ts';
import { bindingsFor } from './bindings.ts';
import { serveHealth, type Unreadiness } from './health-routes.ts';
import type { Binding } from './listener.ts';
import { serveMetrics } from './metrics-routes.ts';
import { servePublicMaterial } from './public-routes.ts';
import type { Role } from './roles.ts';

export type Apps = Map<Binding['key'], RequestListener>;

export interface Host extends Runtime {
  roles: Role[];
  issuerInfo: IssuerInfo;
  unreadiness: Unreadiness;
  /** Made on first use, and kept through reloads. */
  delegates?: Delegates;
}

/** What each listener serves under one configuration. */
export async function buildApps(host: Host, config: Config): Promise<Apps> {
  const { roles, issuerInfo } = host;
  const outside = createOutsideInfo(config, host.log);
  const apps: Apps = new Map();
  for (const { key } of bindingsFor(config, roles)) {
    const app = createApp(host, config.server.trusted_proxies);
    serveHealth(app, host, host.unreadiness);
    if (key === 'metrics.listen') serveMetrics(app, host, issuerInfo);
    else servePublicMaterial(app, host.store, issuerInfo, outside);
    if (key === 'server.listen' || key === 'server.plain_listen') {
      host.delegates ??= createDelegates(host);
      serveOcsp(app, host, config, issuerInfo, host.delegates);
    }
    if (key === 'server.listen' && roles.includes('acme')) {
      await (await import('../acme/routes.ts')).serveAcme(app, host, config, issuerInfo, outside);
    }
    if (key === 'server.listen' && roles.includes('ssh'))
      (await import('../ssh/routes.ts')).serveSsh(app, host, config);
    await app.ready();
    apps.set(key, app.routing);
  }
  return apps;
}
