import type { Config } from '../config/config.ts';
import { acmePaths } from '../formats/acme.ts';
import type { CredentialRow } from '../store/schema.ts';

type Created = Pick<CredentialRow, 'id' | 'kind' | 'profile' | 'secret'>;

/** A client command that uses a new credential, ready to paste. Nothing in it is text that anyone typed. */
export function exampleCommand({ server }: Config, { id, kind, profile, secret }: Created): string {
  switch (kind) {
    case 'eab':
      return `certbot register --server ${server.url}${acmePaths.base(profile)}/directory --eab-kid ${id} --eab-hmac-key ${secret}`;
    case 'cmp':
      return `openssl cmp -cmd ir -server ${server.plain_url}/.well-known/cmp/p/${profile} -ref ${id} -secret pass:${secret} -newkey device.key -subject /CN=NAME -certout device.crt`;
    case 'token':
      return `KEYWARD_TOKEN=${secret} keyward ssh sign --url ${server.url} --ca-cert root.pem`;
  }
}
