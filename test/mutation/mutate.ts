// Seeded damage to a fixture: to its bytes, or to one DER element with the lengths around it kept right.
import * as asn1 from '../../src/formats/der/index.ts';
import { bytesOf, CONSTRUCTED, contentOf, nextChild, readElement } from '../../src/formats/der/reader.ts';

/** A whole number below the bound. */
export type Random = (bound: number) => number;

/** Marsaglia's xorshift32. fast-check would spend longer on making each input than a parser does on reading it. */
export function seededRandom(seed: number): Random {
  let state = seed || 1;
  return (bound) => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return Math.floor(((state >>> 0) / 2 ** 32) * bound);
  };
}

export function pick<T>(items: T[], random: Random): T {
  const item = items[random(items.length)];
  if (item === undefined) throw new Error('there is nothing to pick from');
  return item;
}

const EDGES = [0x00, 0x01, 0x02, 0x30, 0x7f, 0x80, 0x81, 0x84, 0xa0, 0xc0, 0xff];
const WORDS = [
  ...'"\\,.=+:;/%#*-[]{}\n\r \ufeff\u{1f511}',
  'null',
  '__proto__',
  '\\ud800',
  '1e999',
  '9'.repeat(30),
].map((word) => Buffer.from(word));

function mutateBytes(bytes: Buffer, random: Random): Buffer {
  const at = random(bytes.length);
  const splice = (removed: number, added: Uint8Array = Buffer.alloc(0)) =>
    Buffer.concat([bytes.subarray(0, at), added, bytes.subarray(at + removed)]);
  const kind = random(16);
  if (kind < 4) return splice(1, Buffer.of((bytes[at] ?? 0) ^ (1 << random(8))));
  if (kind < 6) return splice(1, Buffer.of(random(256)));
  if (kind < 9) return splice(1, Buffer.of(pick(EDGES, random)));
  if (kind < 11) return splice(random(2), pick(WORDS, random));
  if (kind < 13) return splice(1 + random(16));
  if (kind < 15) return splice(0, bytes.subarray(random(bytes.length)).subarray(0, 1 + random(32)));
  return bytes.subarray(0, at);
}

const OCTET_STRING = 0x04;

/** Drops, repeats or damages one element. An OCTET STRING is entered too, since extensions hide in them. */
function mutateElement(bytes: Buffer, random: Random): Buffer {
  try {
    const element = readElement(bytes, 0, bytes.length, 0);
    const [tag = 0] = bytes;
    const children: Buffer[] = [];
    if (tag & CONSTRUCTED) {
      for (let child = nextChild(element); child; child = nextChild(element, child)) children.push(bytesOf(child));
    }
    const [chosen, kind] = [random(children.length), random(16)];
    const change = (child: Buffer) => (kind === 0 ? [] : kind === 1 ? [child, child] : [mutateElement(child, random)]);
    const content =
      children.length > 0
        ? Buffer.concat(children.flatMap((child, index) => (index === chosen ? change(child) : [child])))
        : (tag === OCTET_STRING ? mutateElement : mutateBytes)(contentOf(element), random);
    return asn1.encode(asn1.octetString, content).fill(tag, 0, 1);
  } catch {
    return mutateBytes(bytes, random);
  }
}

export function mutate(fixture: Buffer, random: Random): Buffer {
  let bytes = fixture;
  for (let edits = pick([1, 1, 1, 2, 4], random); edits > 0; edits--) {
    bytes = (fixture[0] === 0x30 && random(2) === 0 ? mutateElement : mutateBytes)(bytes, random);
  }
  return bytes;
}
