import { parse, TomlError, type TomlTable } from 'smol-toml';
import { KeywardError } from '../errors.ts';

export function parseToml(bytes: Buffer, file: string): TomlTable {
  if (bytes.includes(0)) throw new KeywardError('config_invalid', `${file} is not UTF-8 text; save it as UTF-8`);
  try {
    return parse(new TextDecoder().decode(bytes));
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    // Past its first line the parser's message quotes the file, which may hold a secret.
    const [reason] = error.message.split('\n');
    throw new KeywardError('config_invalid', `${file}, line ${error.line}, column ${error.column}: ${reason}`);
  }
}
