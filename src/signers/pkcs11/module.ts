// A PKCS#11 library has one state for the whole process: C_Finalize ends every session, whoever opened it. So all
// signers on a library share one of these, and it alone initializes and finalizes.
import { realpathSync } from 'node:fs';
import pkcs11 from 'pkcs11js';
import { messageOf } from '../../errors.ts';
import { SignerError } from '../errors.ts';
import { returnCodeOf } from './return-codes.ts';

const CALL_TIMEOUT_MS = 30_000;

/** One initialization of a library. Handles mean something only while it is live. */
export interface Lease {
  api: pkcs11.PKCS11;
  isLive(): boolean;
  /** Holds off C_Finalize, which must not run beside another call, until `call` returns. Waits a bounded time. */
  during<T>(call: Promise<T>): Promise<T>;
  release(): Promise<void>;
}

export interface Module {
  /**
   * Runs `open`, one at a time, and leaves the lease with it if it succeeds. If it fails in a way that `mayBeStale`,
   * it runs once more on a new initialization, since many libraries look for tokens only then. Other leases end when
   * their calls have returned, and their signers connect again.
   */
  connect<T>(open: (lease: Lease) => Promise<T>, mayBeStale: (error: unknown) => boolean): Promise<T>;
}

const modules = new Map<string, Module>();

export function loadModule(path: string): Module {
  try {
    const file = realpathSync(path);
    const module = modules.get(file) ?? share(load(file));
    modules.set(file, module);
    return module;
  } catch (error) {
    const message = `cannot load the PKCS#11 library ${path}; check module-path (${messageOf(error)})`;
    throw new SignerError('signer_not_installed', message);
  }
}

function load(file: string): pkcs11.PKCS11 {
  const api = new pkcs11.PKCS11();
  api.load(file);
  return api;
}

function share(api: pkcs11.PKCS11): Module {
  const leases = new Set<Lease>();
  const calls = new Set<Promise<unknown>>();
  let initialized = false;
  let turn: Promise<unknown> = Promise.resolve();

  function inTurn<T>(work: () => Promise<T>): Promise<T> {
    const done = turn.then(work);
    turn = done.catch(() => {});
    return done;
  }

  function initialize(): void {
    try {
      if (!initialized) api.C_Initialize({ flags: pkcs11.CKF_OS_LOCKING_OK });
    } catch (error) {
      if (returnCodeOf(error) !== 'CKR_CRYPTOKI_ALREADY_INITIALIZED') throw error;
    }
    initialized = true;
  }

  async function finalize(): Promise<void> {
    leases.clear();
    await bounded(Promise.allSettled(calls));
    initialized = false;
    try {
      api.C_Finalize();
    } catch {
      // A library that has lost its token may refuse. The next C_Initialize shows whether that matters.
    }
  }

  async function attempt<T>(open: (lease: Lease) => Promise<T>): Promise<T> {
    initialize();
    const lease: Lease = {
      api,
      isLive: () => leases.has(lease),
      during(call) {
        calls.add(call);
        return bounded(call.finally(() => calls.delete(call)));
      },
      async release() {
        leases.delete(lease);
        await inTurn(finalizeIfUnused);
      },
    };
    leases.add(lease);
    return open(lease).catch(async (error) => {
      leases.delete(lease);
      await finalizeIfUnused();
      throw error;
    });
  }

  async function finalizeIfUnused(): Promise<void> {
    if (initialized && leases.size === 0 && calls.size === 0) await finalize();
  }

  return {
    connect: (open, mayBeStale) =>
      inTurn(async () => {
        const wasInitialized = initialized;
        try {
          return await attempt(open);
        } catch (error) {
          if (!wasInitialized || !mayBeStale(error)) throw error;
          if (initialized) await finalize();
          return attempt(open);
        }
      }),
  };
}

function bounded<T>(call: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => {
      reject(new SignerError('signer_unavailable', `the token did not answer in ${CALL_TIMEOUT_MS / 1000} s`));
    }, CALL_TIMEOUT_MS);
    call.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
