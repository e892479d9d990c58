import { KeywardError } from '../errors.ts';

/** Nothing for input that the parser refuses. Any other error is a fault of ours, and is thrown. */
export function unlessInvalid<I, T>(parse: (input: I) => T, input: I): T | undefined {
  try {
    return parse(input);
  } catch (error) {
    if (error instanceof KeywardError) return undefined;
    throw error;
  }
}
