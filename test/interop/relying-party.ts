// What OpenSSL, trusting only Keyward's root and fetching CRLs as any relying party would, makes of a certificate.
import { X509Certificate } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect } from 'vitest';
import { findPeer, runPeer, startProgram } from '../support/peers.ts';
import type { Deployment } from './deployment.ts';

/** A chain as a client stored it: the leaf, then its issuers. */
export interface Issued {
  chain: string;
  leaf: X509Certificate;
  /** Sorted, as in `DNS:a.test` and `IP Address:127.0.0.1`. */
  names: string[];
}

export function parseIssued(chain: string): Issued {
  const leaf = new X509Certificate(chain);
  return { chain, leaf, names: leaf.subjectAltName?.split(', ').sort() ?? [] };
}

export async function readIssued(path: string): Promise<Issued> {
  return parseIssued(await readFile(path, 'utf8'));
}

export async function expectTrusted(deployment: Deployment, issued: Issued): Promise<void> {
  expect(await verdicts(deployment, issued)).toEqual({ leafCrl: 'OK', allCrls: 'OK' });
}

/** `reason` is as OpenSSL prints it. Without one, the CRL entry must give none (RFC 5280 §5.3.1). */
export async function expectRevoked(deployment: Deployment, issued: Issued, reason?: string): Promise<void> {
  // CRLs are signed in batches, so a revocation shows shortly after it is acknowledged.
  await expect
    .poll(() => verdicts(deployment, issued), { timeout: 30_000, interval: 200 })
    .toEqual({ leafCrl: 'certificate revoked', allCrls: 'certificate revoked' });
  const entries = (await fetchCrl(deployment, issued)).split('Serial Number: ');
  const entry = entries.find((text) => text.startsWith(issued.leaf.serialNumber));
  expect(entry).toBeDefined();
  expect(/CRL Reason Code:\s+(.+)/.exec(entry ?? '')?.[1]).toBe(reason);
}

async function verdicts(deployment: Deployment, issued: Issued): Promise<{ leafCrl: string; allCrls: string }> {
  const { rootPath, plainUrl } = deployment.keyward;
  const cwd = await deployment.newFolder();
  await writeFile(join(cwd, 'chain.pem'), issued.chain);
  await writeFile(join(cwd, 'leaf.crl'), await fetchCrl(deployment, issued));
  await writeFile(join(cwd, 'all.crl'), await download(`${plainUrl}/crls.pem`));

  async function verify(...crlOptions: string[]): Promise<string> {
    const strict = ['verify', '-x509_strict', '-purpose', 'sslserver', '-trusted', rootPath, '-untrusted', 'chain.pem'];
    const { code, stderr } = await startProgram(findPeer('openssl'), [...strict, ...crlOptions, 'chain.pem'], { cwd })
      .exited;
    return code === 0 ? 'OK' : (/at 0 depth lookup: (.+)/.exec(stderr)?.[1] ?? stderr);
  }

  return {
    leafCrl: await verify('-crl_check', '-CRLfile', 'leaf.crl'),
    allCrls: await verify('-crl_check_all', '-CRLfile', 'all.crl'),
  };
}

/** The CRL at the URL in the certificate, as text followed by PEM. */
async function fetchCrl({ keyward }: Deployment, { chain }: Issued): Promise<string> {
  const { stdout } = await runPeer('openssl', ['x509', '-noout', '-ext', 'crlDistributionPoints'], { input: chain });
  const [, url = ''] = /URI:(\S+)/.exec(stdout) ?? [];
  if (!url.startsWith(`${keyward.plainUrl}/`)) throw new Error(`The CRL is not below ${keyward.plainUrl}: ${stdout}`);
  return (await runPeer('openssl', ['crl', '-inform', 'DER', '-text'], { input: await download(url) })).stdout;
}

async function download(url: string): Promise<Uint8Array> {
  const response = await fetch(url, { redirect: 'error' });
  if (!response.ok) throw new Error(`${url} answered ${response.status}.`);
  return new Uint8Array(await response.arrayBuffer());
}
