// Mistakes in `[ssh]` that show only when two settings are compared.
import type { AwsPrincipal } from '../formats/aws-arn.ts';
import { formatDuration } from '../formats/duration.ts';
import type { Audience } from '../policy/ssh/rules.ts';
import type { SshSettings } from './ssh-schema.ts';
import type { Complain } from './values.ts';

/** Paths start at `ssh`. */
export function checkSsh(ssh: SshSettings, complain: Complain): void {
  for (const type of ['user', 'host'] as const) {
    const { ttl, max_ttl = ttl } = ssh[type];
    if (max_ttl < ttl)
      complain(['ssh', type, 'max_ttl'], `it is under the ttl of ${formatDuration(ttl)}; lower ttl too`);
  }
  if (ssh.user.allow.includes('root')) {
    complain(['ssh', 'user', 'allow'], 'root is nobody\'s own name; give it by a grant with principals = ["root"]');
  }
  for (const key of ['session_name_roles', 'instance_roles'] as const) {
    checkAccounts(ssh.aws[key], ssh, (message) => complain(['ssh', 'aws', key], message));
  }
  const providers = Object.entries(ssh.oidc);
  for (const [name, { issuer, audience }] of providers) {
    const [first] = providers.find(([, other]) => other.issuer === issuer && other.audience === audience) ?? [];
    if (first !== name) {
      const advice = 'keep one, and tell callers apart by the claims of their grants';
      complain(['ssh', 'oidc', name], `[ssh.oidc.${first}] has the same issuer and audience; ${advice}`);
    }
  }
  for (const section of ['grants', 'host_rules'] as const) {
    for (const [name, rule] of Object.entries<Audience>(ssh[section])) {
      checkAudience(rule, ssh, (path, message) => complain(['ssh', section, name, ...path], message));
    }
  }
  for (const [name, { names, instance_domains }] of Object.entries(ssh.host_rules)) {
    const path = ['ssh', 'host_rules', name];
    if (names.length + instance_domains.length === 0) complain(path, 'it gives nothing; set names or instance_domains');
    if (ssh.host.allow.length === 0)
      complain(path, 'ssh.host.allow is empty, so it can give nothing; list its names there');
    if (instance_domains.length > 0 && ssh.aws.instance_roles.length === 0) {
      complain([...path, 'instance_domains'], 'list the roles of the instances in ssh.aws.instance_roles');
    }
  }
}

function checkAudience(audience: Audience, ssh: SshSettings, complain: Complain): void {
  const { aws, oidc, groups, claims, client_certificates } = audience;
  const isNarrowed = groups.length + Object.keys(claims).length > 0;
  checkAccounts(aws, ssh, (message) => complain(['aws'], message));
  if (oidc === undefined) {
    if (isNarrowed) complain(['oidc'], 'groups and claims need the name of their provider here');
    else if (aws.length + client_certificates.length === 0)
      complain([], 'it is for nobody; set aws, oidc or client_certificates');
  } else if (!Object.hasOwn(ssh.oidc, oidc)) {
    complain(['oidc'], `there is no [ssh.oidc.${oidc}]; add it, or name another provider`);
  } else if (!isNarrowed) {
    // A public issuer, such as a CI service, gives a token for any audience to anyone.
    complain(['oidc'], 'add groups or claims; claims = { sub = ["*"] } means everyone whom the provider knows');
  }
}

function checkAccounts(principals: AwsPrincipal[], { aws }: SshSettings, complain: (message: string) => void): void {
  const stranger = principals.find(
    ({ partition, account }) => partition !== aws.partition || !aws.accounts.includes(account),
  );
  if (stranger)
    complain(`${stranger.account} in the partition ${stranger.partition} is not in ssh.aws.accounts; add it`);
}
