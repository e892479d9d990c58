// The listeners' certificate from our own CA.
import type { KeyObject } from 'node:crypto';
import { type Config, DEFAULT_ISSUER } from '../config/config.ts';
import { codeOf, KeywardError } from '../errors.ts';
import { readInput } from '../files.ts';
import { HOUR, MINUTE } from '../formats/duration.ts';
import { generateKey, keyHash, publicKeyOf } from '../formats/keys.ts';
import { privateKeyPem, readPrivateKey } from '../formats/private-key.ts';
import type { IssuerInfo } from '../issuer-info/issuer-info.ts';
import { isHalfSpent, serviceRequester } from '../operations/service-certificate.ts';
import type { Runtime } from '../runtime.ts';
import { checkNotCompromised, newestServiceCertificate, statusOf } from '../store/certificates.ts';
import type { CertificateRow } from '../store/schema.ts';
import type { TlsIdentity } from './listener.ts';

/**
 * First run leaves a key on disk and its certificate in the inventory, so a front can start while no worker runs.
 * A front that may not read that key makes one in memory, and needs a worker to certify it.
 */
function listenerKey({ paths }: Config): KeyObject {
  try {
    return readPrivateKey(readInput(paths.listenerKey, "the listeners' key"), paths.listenerKey);
  } catch (error) {
    if (codeOf(error) !== 'file_error') throw error;
    return generateKey('p256');
  }
}

export function issuedIdentity(runtime: Runtime, issuerInfo: IssuerInfo, first: Config) {
  const { store, clock, log } = runtime;
  const holding = (key: KeyObject) => ({
    key,
    keyHash: keyHash(publicKeyOf(key)),
    ask: serviceRequester(runtime, key, { purpose: 'listener' }),
  });
  let holder = holding(listenerKey(first));
  /** If the worker gave us other names, or another issuer, than we expected, asking again at once would not help. */
  let asked: { config: Config; active: string; at: number } | undefined;
  const activeId = async () => (await issuerInfo.active(DEFAULT_ISSUER)).id;

  async function isDue(row: CertificateRow, config: Config): Promise<boolean> {
    const now = clock();
    const active = await activeId();
    if (isHalfSpent(row, now) || (row.authorityId !== active && asked?.active !== active)) return true;
    if (asked?.active === active && (await issuerInfo.byId(row.authorityId))?.status === 'revoked')
      return now - asked.at > MINUTE;
    return !hasNames(row, config) && (asked?.config !== config || now - asked.at > HOUR);
  }

  async function renew(config: Config): Promise<CertificateRow | undefined> {
    const active = await activeId();
    const result = await holder.ask();
    if (!result) return undefined;
    if ('kind' in result)
      throw new KeywardError(result.code, `the listeners' certificate was refused: ${result.detail}`);
    asked = { config, active, at: clock() };
    if (!hasNames(result, config)) {
      const advice = 'give the worker the same server.url and server.tls_names as this process';
      log.warn({ event: 'listener_names_differ', names: result.names }, advice);
    }
    return result;
  }

  /** The identity to serve with now, renewed first if it is due. Nothing if there is none and no worker answers. */
  return async (config: Config): Promise<TlsIdentity | undefined> => {
    if (await checkNotCompromised(store, holder.keyHash)) holder = holding(generateKey('p256'));
    const newest = await newestServiceCertificate(store, holder);
    const usable = newest && statusOf(newest, clock()) === 'valid' ? newest : undefined;
    const row = usable && !(await isDue(usable, config)) ? usable : ((await renew(config)) ?? usable);
    return row && { cert: await issuerInfo.chainOf(row), key: privateKeyPem(holder.key) };
  };
}

function hasNames(row: CertificateRow, { server }: Config): boolean {
  return row.names === server.tls_names.map(({ value }) => value).join(' ');
}
