// Reading what an operator names, and writing what must survive a crash.
import { randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { codeOf, KeywardError, messageOf } from './errors.ts';

export const SECRET = 0o600;
export const PUBLIC = 0o644;
export const STANDARD_INPUT = '/dev/stdin';
const MAX_INPUT_BYTES = 1024 * 1024;

export function fileError(action: string, path: string, error: unknown): KeywardError {
  const reason = /^[A-Z]+: ([^,]+)/.exec(messageOf(error))?.[1] ?? messageOf(error);
  return new KeywardError('file_error', `cannot ${action} ${path}: ${reason}`, { cause: error });
}

/** Reads a small file, or a pipe. `what` names it in errors, as in "the CSR". */
export function readInput(path: string, what: string): Buffer {
  try {
    // Opening it anew fails when it is a socket, which is what Node gives its child processes.
    const file = path === STANDARD_INPUT ? 0 : fs.openSync(path, 'r');
    try {
      const bytes = Buffer.alloc(MAX_INPUT_BYTES + 1);
      for (let length = 0; length <= MAX_INPUT_BYTES; ) {
        const read = fs.readSync(file, bytes, length, bytes.length - length, null);
        if (read === 0) return Buffer.from(bytes.subarray(0, length));
        length += read;
      }
      throw new Error('it is larger than 1 MiB');
    } finally {
      if (path !== STANDARD_INPUT) fs.closeSync(file);
    }
  } catch (error) {
    throw fileError(`read ${what} at`, path, error);
  }
}

/** A password or PIN, without the line end, blank lines or byte order mark that an editor adds. */
export function readSecret(path: string, what: string): string {
  const text = new TextDecoder().decode(readInput(path, what));
  const end = text.trimEnd().length;
  // Spaces before the line end may be part of the secret.
  return text.slice(0, end + text.slice(end).search(/[\r\n]|$/));
}

/** Writes the file whole or not at all, over any that is there. */
export function replaceFile(path: string, content: string | Buffer, mode: number): void {
  publish(path, content, mode, fs.renameSync);
}

/**
 * Returns the file's content, making it first if it is not there. Whoever comes second, after a crash or in a race,
 * gets what the first one wrote, so a sequence of these can simply be run again.
 */
export function createOnce(path: string, mode: number, make: () => string | Buffer): Buffer {
  if (!fs.existsSync(path)) {
    publish(path, make(), mode, (draft) => {
      try {
        fs.linkSync(draft, path);
      } catch (error) {
        if (codeOf(error) !== 'EEXIST') throw error;
      }
    });
  }
  return readInput(path, 'the file');
}

/** Streams into a new private file, which appears only once it is whole and on disk. It never replaces one. */
export async function createSynced(
  path: string,
  fill: (write: (chunk: string | Uint8Array) => Promise<void>) => Promise<void>,
): Promise<void> {
  if (fs.existsSync(path)) throw new KeywardError('file_exists', `${path} exists; name a new file`);
  const draft = join(dirname(path), `.${randomUUID()}.tmp`);
  const failed = (error: unknown): never => {
    throw fileError('write', path, error);
  };
  const file = await fs.promises.open(draft, 'wx', SECRET).catch(failed);
  try {
    await fill((chunk) => file.appendFile(chunk).catch(failed));
    await file.sync().catch(failed);
    await fs.promises.rename(draft, path).catch(failed);
    syncFolder(dirname(path));
  } finally {
    await file.close();
    fs.rmSync(draft, { force: true });
  }
}

function syncFolder(folder: string): void {
  const handle = fs.openSync(folder, 'r');
  fs.fsyncSync(handle);
  fs.closeSync(handle);
}

function publish(path: string, content: string | Buffer, mode: number, move: (from: string, to: string) => void): void {
  const folder = dirname(path);
  const draft = join(folder, `.${randomUUID()}.tmp`);
  try {
    fs.mkdirSync(dirname(folder), { recursive: true });
    fs.mkdirSync(folder, { recursive: true, mode: mode === SECRET ? 0o700 : 0o755 });
    try {
      fs.writeFileSync(draft, content, { mode, flag: 'wx', flush: true });
      move(draft, path);
    } finally {
      fs.rmSync(draft, { force: true });
    }
    syncFolder(folder);
  } catch (error) {
    throw fileError('write', path, error);
  }
}
