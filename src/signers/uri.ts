import { quote } from '../formats/text.ts';
import { invalidUri } from './errors.ts';

/** Splits at the first `separator`. The second part is empty when there is none. */
export function splitOnce(text: string, separator: string): [string, string] {
  const at = text.indexOf(separator);
  return at < 0 ? [text, ''] : [text.slice(0, at), text.slice(at + separator.length)];
}

/** RFC 3986 §2.1. Bytes, since a PKCS#11 id is not text. A plus sign is itself. */
export function percentDecode(text: string): Buffer {
  if (/%(?![0-9a-f]{2})/i.test(text)) throw invalidUri('a % is not followed by two hex digits; write it as %25');
  const parts = text.split(/%([0-9a-f]{2})/i);
  return Buffer.concat(parts.map((part, index) => Buffer.from(part, index % 2 === 1 ? 'hex' : 'utf8')));
}

/** Reads `name=value` pairs. With `known`, any other name is refused. */
export function readAttributes(text: string, separator: string, known?: readonly string[]): Map<string, Buffer> {
  const attributes = new Map<string, Buffer>();
  for (const pair of text.split(separator).filter(Boolean)) {
    if (!/^[\w.-]+=/.test(pair)) throw invalidUri('each attribute must read name=value');
    const [name, value] = splitOnce(pair, '=');
    if (known && !known.includes(name)) throw invalidUri(`${quote(name)} is not one of ${known.join(', ')}`);
    if (attributes.has(name)) throw invalidUri(`it gives ${quote(name)} twice`);
    attributes.set(name, percentDecode(value));
  }
  return attributes;
}
