import { type Http01Server, startHttp01Server } from '../../test/support/challenge-servers.ts';
import { startDnsServer } from '../../test/support/dns-server.ts';
import { registerAccount } from '../acme/account.ts';
import { type Applicant, newApplicant } from '../acme/applicant.ts';
import { orderCertificate } from '../acme/order.ts';
import { type AcmeServer, DNS_PORT, HTTP_PORT } from '../acme/server.ts';
import { verifyChain } from '../acme/verify.ts';
import { httpsConnection } from '../https-connection.ts';
import { startCaddy } from '../servers/caddy.ts';
import { startKeyward, startKeywardOnPostgres, startSplitKeyward } from '../servers/keyward.ts';
import { startKeywardOnKms, startKeywardOnPlugin, startKeywardOnToken } from '../servers/keyward-signers.ts';
import { startPebble } from '../servers/pebble.ts';
import { startVaultAcme } from '../servers/vault.ts';
import type { Load, Site, Target, Workload } from '../workload.ts';

const SAMPLE_EVERY = 20;

export const acmeOrder: Workload = {
  name: 'acme',
  title: 'ACME orders',
  targets: {
    keyward: ordersFrom(startKeyward),
    'keyward-split': ordersFrom(startSplitKeyward),
    'keyward-postgres': ordersFrom(startKeywardOnPostgres),
    'keyward-pkcs11': ordersFrom(startKeywardOnToken),
    'keyward-kms': ordersFrom(startKeywardOnKms),
    'keyward-plugin': ordersFrom(startKeywardOnPlugin),
    caddy: ordersFrom(startCaddy),
    vault: ordersFrom(startVaultAcme),
    pebble: ordersFrom(startPebble),
  },
};

export function ordersFrom(start: (site: Site) => Promise<AcmeServer>): Target {
  return async (site) => {
    const dns = await startDnsServer({ port: DNS_PORT });
    site.defer(dns.close);
    const http01 = await startHttp01Server({ port: HTTP_PORT });
    site.defer(http01.close);
    const server = await start(site);
    return { server, connect: (clients) => connect(site, server, http01, clients) };
  };
}

async function connect(site: Site, server: AcmeServer, http01: Http01Server, count: number): Promise<Load> {
  let prepared: Applicant[] = [];
  let sample: { applicant: Applicant; chain: string }[] = [];
  let issued = 0;

  async function newClient(): Promise<() => Promise<void>> {
    const connection = httpsConnection(server.directoryUrl, server.listenerTrust);
    site.defer(async () => connection.close());
    const account = await registerAccount(connection, server.directoryUrl);
    return async () => {
      const applicant = prepared.pop() ?? newApplicant();
      const chain = await orderCertificate(account, applicant, http01);
      if (issued++ % SAMPLE_EVERY === 0) sample.push({ applicant, chain });
    };
  }

  return {
    clients: await Promise.all(Array.from({ length: count }, newClient)),
    prepare(orders) {
      prepared = Array.from({ length: orders }, newApplicant);
      sample = [];
      issued = 0;
    },
    async verify() {
      for (const { applicant, chain } of sample) verifyChain(chain, applicant, server.root);
      return sample.length;
    },
  };
}
