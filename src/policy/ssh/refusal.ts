/** Stable: they are audited, and clients see them. docs/ssh-policy.md explains each. */
export const sshRefusalCodes = [
  'caller_untrusted',
  'type_not_allowed',
  'key_refused',
  'principal_missing',
  'principal_malformed',
  'principal_duplicate',
  'principal_denied',
  'principal_not_allowed',
  'host_not_allowed',
  'renewal_refused',
  'ttl_refused',
  'option_malformed',
  'extension_refused',
  'source_address_refused',
  'force_command_refused',
] as const;

export interface SshRefusal {
  kind: 'refused';
  code: (typeof sshRefusalCodes)[number];
  detail: string;
}

export function refuseSsh(code: SshRefusal['code'], detail: string): SshRefusal {
  return { kind: 'refused', code, detail };
}
