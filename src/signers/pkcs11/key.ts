import pkcs11 from 'pkcs11js';
import { codeOf } from '../../errors.ts';
import type { KeyType } from '../../formats/keys.ts';
import { algorithmsFor, type SignatureAlgorithm } from '../../formats/signature.ts';
import { quote } from '../../formats/text.ts';
import { digestOf } from '../digest.ts';
import { isTransient, SignerError } from '../errors.ts';
import type { Connection, OutsideKey } from '../outside.ts';
import { type Mechanism, mechanismsFor, toSignature } from './mechanisms.ts';
import { type Lease, loadModule } from './module.ts';
import { attribute, findPrivateKey, generateKeyPair, readCertificate, readPublicKey, type Session } from './objects.ts';
import { explain, unlessRefused } from './return-codes.ts';
import { type OpenKey, openSessions } from './sessions.ts';
import { findToken, logIn, readLongs, type Token } from './token.ts';
import type { TokenAddress } from './uri.ts';

export interface TokenConnection extends Connection {
  /** The certificate that the token keeps with the key, in DER. */
  certificate?: Buffer;
  /** For a caller that has only the digest. For Ed25519 that is the whole message. */
  signDigest(algorithm: SignatureAlgorithm, digest: Buffer): Promise<Buffer>;
}

export function tokenKey(address: TokenAddress, create?: KeyType): OutsideKey<TokenConnection> {
  const { label, id, token } = address;
  const keyName = label ?? id?.toString('hex');
  const name = `the PKCS#11 key${keyName ? ` ${quote(keyName)}` : ''}${token.token ? ` in ${quote(token.token)}` : ''}`;
  const mayBeStale = (error: unknown) => isTransient(explain(error, name)) || codeOf(error) === 'signer_key_missing';
  let toCreate = create;
  return {
    name,
    async connect() {
      try {
        const open = (lease: Lease) => connect(lease, address, name, toCreate);
        const connection = await loadModule(address.module).connect(open, mayBeStale);
        // A key that goes missing later is a fault, and must not be replaced.
        toCreate = undefined;
        return connection;
      } catch (error) {
        throw explain(error, name);
      }
    },
  };
}

async function connect(lease: Lease, address: TokenAddress, name: string, create?: KeyType): Promise<TokenConnection> {
  const { api } = lease;
  const token = findToken(api, address.token);
  const handle = api.C_OpenSession(token.slot, pkcs11.CKF_SERIAL_SESSION | (create ? pkcs11.CKF_RW_SESSION : 0));
  const session = { api, handle };
  try {
    logIn(api, handle, token, pkcs11.CKU_USER, address.pin);
    const key = findPrivateKey(session, address) ?? (create && (await generateKeyPair(session, address, create)));
    if (!key) throw new SignerError('signer_key_missing', `${name} does not exist; check object= and id= in the URI`);
    const needsPinEachTime = attribute(session, key, pkcs11.CKA_ALWAYS_AUTHENTICATE)?.[0];
    const authenticate = needsPinEachTime
      ? () => logIn(api, handle, token, pkcs11.CKU_CONTEXT_SPECIFIC, address.pin)
      : undefined;
    return toConnection(lease, { session, token, key, name, authenticate });
  } catch (error) {
    unlessRefused(() => api.C_CloseSession(handle));
    throw error;
  }
}

function toConnection(lease: Lease, openKey: OpenKey): TokenConnection {
  const { session, token, key, name } = openKey;
  const publicKey = readPublicKey(session, key);
  const certificate = readCertificate(session, key);
  const isAllowed = allowedMechanisms(session, token, key);
  const mechanismFor = (algorithm: SignatureAlgorithm) => mechanismsFor(algorithm).find(isAllowed);
  const [first, ...rest] = algorithmsFor(publicKey.type).filter(mechanismFor);
  if (!first) throw new SignerError('signer_key_unusable', `${name} allows no signature mechanism that Keyward has`);
  const sessions = openSessions(lease, openKey);

  async function sign(algorithm: SignatureAlgorithm, input: (mechanism: Mechanism) => Buffer | undefined) {
    const mechanism = mechanismFor(algorithm);
    const bytes = mechanism && input(mechanism);
    if (!bytes) throw new SignerError('signer_algorithm_unsupported', `${name} cannot sign this with ${algorithm}`);
    return toSignature(algorithm, await sessions.sign(mechanism.call, bytes));
  }

  return {
    publicKey,
    certificate,
    algorithms: [first, ...rest],
    isLost: sessions.areLost,
    sign: (algorithm, data) => sign(algorithm, ({ fromDigest }) => fromDigest?.(digestOf(algorithm, data)) ?? data),
    signDigest: (algorithm, digest) => sign(algorithm, ({ fromDigest }) => fromDigest?.(digest)),
    close: sessions.close,
  };
}

/** Those that the token has and the key permits. A key that lists none permits all. */
function allowedMechanisms(session: Session, token: Token, key: Buffer): (mechanism: Mechanism) => boolean {
  if (attribute(session, key, pkcs11.CKA_SIGN)?.[0] === 0) return () => false;
  const offered = session.api.C_GetMechanismList(token.slot);
  const listed = attribute(session, key, pkcs11.CKA_ALLOWED_MECHANISMS);
  const permitted = listed ? readLongs(listed).map(Number) : offered;
  return ({ call }) => offered.includes(call.mechanism) && permitted.includes(call.mechanism);
}
