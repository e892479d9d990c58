// A session does one thing at a time, so a key has a few, and signatures wait for a free one.
import pkcs11 from 'pkcs11js';
import { isTransient, SignerError } from '../errors.ts';
import type { Lease } from './module.ts';
import type { Session } from './objects.ts';
import { explain, unlessRefused } from './return-codes.ts';
import type { Token } from './token.ts';

/** C_Sign runs on Node's pool of four threads, which files and name look-ups need too. */
const SESSIONS = 3;
/** That of the largest RSA key. */
const MAX_SIGNATURE_BYTES = 2048;

export interface OpenKey {
  session: Session;
  token: Token;
  key: Buffer;
  name: string;
  /** For a key that wants its PIN with every signature. It logs `session` in, so no other session is opened. */
  authenticate?(): void;
}

export function openSessions(lease: Lease, { session, token, key, name, authenticate }: OpenKey) {
  const { api } = lease;
  const handles = [session.handle];
  // A smart card may have no more to give.
  unlessRefused(() => {
    while (!authenticate && handles.length < SESSIONS) {
      handles.push(api.C_OpenSession(token.slot, pkcs11.CKF_SERIAL_SESSION));
    }
  });
  const idle = [...handles];
  const waiting: ((handle: Buffer) => void)[] = [];
  /** The calls that the library has not returned from. pkcs11js keeps no reference to their input, so this does. */
  const busy = new Map<Buffer, Buffer>();
  let lost = false;
  let closing: Promise<void> | undefined;
  const areLost = () => lost || !lease.isLive();

  const take = async () => idle.pop() ?? new Promise<Buffer>((resolve) => waiting.push(resolve));
  const giveBack = (handle: Buffer) => (waiting.length > 0 ? waiting.shift()?.(handle) : idle.push(handle));

  async function sign(mechanism: pkcs11.Mechanism, input: Buffer): Promise<Buffer> {
    const handle = await take();
    try {
      if (areLost()) throw new SignerError('signer_unavailable', `the session for ${name} has ended`);
      api.C_SignInit(handle, mechanism, key);
      authenticate?.();
      busy.set(handle, input);
      const signing = api.C_SignAsync(handle, input, Buffer.alloc(MAX_SIGNATURE_BYTES));
      return await lease.during(signing.finally(() => busy.delete(handle)));
    } catch (error) {
      const fault = explain(error, name);
      // A failed login leaves its operation open in the session.
      if (isTransient(fault) || authenticate) lost = true;
      throw fault;
    } finally {
      giveBack(handle);
    }
  }

  /** There is no C_Logout, which would log out every signer on the token. The last session to close does that. */
  async function close(): Promise<void> {
    lost = true;
    const taken = await Promise.all(handles.map(take));
    for (const handle of taken) {
      if (lease.isLive() && !busy.has(handle)) unlessRefused(() => api.C_CloseSession(handle));
      giveBack(handle);
    }
    await lease.release();
  }

  return { sign, areLost, close: () => (closing ??= close()) };
}
