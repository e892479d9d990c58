/**
 * A failure that we foresaw. The message says what happened, to which value, and what to do next, and holds no
 * secret. The code is stable; each edge (CLI, ACME, log) renders the error in its own way.
 */
export class KeywardError extends Error {
  readonly code: string;

  constructor(code: string, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `code` of one of our errors, or of one from Node or a database driver. */
export function codeOf(error: unknown): string | undefined {
  return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}
