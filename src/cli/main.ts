#!/usr/bin/env node
import { codeOf, KeywardError, messageOf } from '../errors.ts';
import { createProgram } from './program.ts';

// A reader that has had enough, such as `head`, is not an error.
process.stdout.on('error', (error) => process.exit(codeOf(error) === 'EPIPE' ? 0 : 1));

try {
  await createProgram().parseAsync();
} catch (error) {
  const foreseen = error instanceof KeywardError;
  const detail = foreseen || !(error instanceof Error) ? messageOf(error) : error.stack;
  process.stderr.write(`error (${foreseen ? error.code : 'internal'}): ${detail}\n`);
  process.exitCode = 1;
}
