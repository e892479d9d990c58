// What a client or a relying party has to be given: CA keys, addresses, and what each profile offers.
import { acmePaths } from '../formats/acme.ts';
import { formatDuration } from '../formats/duration.ts';
import { toPem } from '../formats/pem.ts';
import { formatSshLine, parseSshPublicKey, sshFingerprint } from '../formats/ssh-public-key.ts';
import { allAuthorities } from '../store/authorities.ts';
import { publishedSshKeys } from '../store/ssh.ts';
import { listAuthorities } from './authorities.ts';
import type { Session } from './session.ts';

export async function describeTrust(session: Session) {
  const { store, config } = session;
  const { url } = config.server;
  const listed = await listAuthorities(session);
  const pems = new Map(
    (await allAuthorities(store, {})).map(({ id, certificate }) => [id, toPem('CERTIFICATE', certificate)]),
  );
  const sshKeys = [await publishedSshKeys(store, { type: 'user' }), await publishedSshKeys(store, { type: 'host' })];
  return {
    x509: listed.map((authority) => ({ ...authority, pem: pems.get(authority.id) ?? '' })),
    ssh: sshKeys.flat().map(({ id, type, position, blob }) => ({
      id,
      type,
      signing: position === 0,
      fingerprint: sshFingerprint({ blob }),
      public_key: formatSshLine(parseSshPublicKey(blob), `keyward-${type}-ca`),
    })),
    urls: {
      roots: `${url}/roots.pem`,
      ssh_user_ca: `${url}/ssh/user-ca.pub`,
      ssh_host_ca: `${url}/ssh/host-ca.pub`,
      ssh_krl: `${url}/ssh/krl`,
    },
  };
}

const texts = (patterns: { text: string }[]) => patterns.map(({ text }) => text);

/** Paths and commands, such as a hook's, are left out. */
export function listProfiles({ config: { profiles, server } }: Session) {
  return [...profiles.values()].map(({ name, issuer, policy, approval, require_eab }) => ({
    name,
    issuer,
    allow: texts(policy.allow),
    deny: texts(policy.deny),
    wildcards: policy.wildcards,
    approval: typeof approval === 'boolean' ? approval : texts(approval),
    require_eab,
    templates: policy.templates.map(({ name, description, lifetime }) => ({
      name,
      description,
      lifetime: formatDuration(lifetime),
    })),
    acme_directory: `${server.url}${acmePaths.base(name)}/directory`,
    cmp_url: `${server.plain_url}/.well-known/cmp/p/${name}`,
  }));
}
