// A few wrong PINs lock a token, and every job retry and reload would offer one more. So the memory of a refusal
// belongs to the process, as the token's counter outlives any one signer.
import { hash } from 'node:crypto';

const refusals = new Map<string, Error>();

/** `attempt` is whatever would have to change for another try to make sense: the token and the PIN, say. */
export function rememberRefusal(attempt: unknown, refusal: Error): void {
  refusals.set(fingerprint(attempt), refusal);
}

export function throwIfRefusedBefore(attempt: unknown): void {
  const refusal = refusals.get(fingerprint(attempt));
  if (refusal) throw refusal;
}

function fingerprint(attempt: unknown): string {
  return hash('sha256', JSON.stringify(attempt));
}
