import { userInfo } from 'node:os';

/** The actor for whoever is logged in to this machine. */
export function localOperator(): string {
  try {
    return `operator:${userInfo().username}`;
  } catch {
    // A container's user may have no entry in the password file.
    return `operator:uid-${process.getuid?.()}`;
  }
}
