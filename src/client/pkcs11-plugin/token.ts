import { codeOf, KeywardError, messageOf } from '../../errors.ts';
import { quote } from '../../formats/text.ts';
import type { TokenConnection } from '../../signers/pkcs11/key.ts';
import { askPin } from './ask-pin.ts';
import { parseParams } from './params.ts';

/** The signer's advice is about key URIs, and here there are parameters. */
const WORDING: [RegExp, string][] = [
  [/object= (or|and) id=( in the URI)?/, 'key_label $1 key_id'],
  [/token= or serial=/, 'token_label or token_serial'],
  [/add pin-source to the key URI/, 'remove login_not_supported'],
  [/the key URI/, 'the parameters'],
  [/module-path/, 'the parameter module'],
  [/; it is not tried again until it changes/, ''],
];

/** The PIN is asked for only once the token is found, and says that it wants one. */
export async function openToken(params: Record<string, string>): Promise<TokenConnection> {
  const { address, mayAsk } = parseParams(params);
  const { tokenKey } = await import('../../signers/pkcs11/key.ts').catch((error) => {
    throw new KeywardError('signer_not_installed', `install the optional npm package pkcs11js (${messageOf(error)})`);
  });
  return tokenKey(address)
    .connect()
    .catch(async (error) => {
      if (!mayAsk || codeOf(error) !== 'signer_secret_missing') throw error;
      const pin = await askPin(`PIN for ${address.token.token ? quote(address.token.token) : 'the token'}: `);
      return tokenKey({ ...address, pin: () => pin }).connect();
    })
    .catch((error) => {
      const message = WORDING.reduce((text, [theirs, ours]) => text.replace(theirs, ours), messageOf(error));
      throw new KeywardError(codeOf(error) ?? 'signer_unavailable', message);
    });
}
