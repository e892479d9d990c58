import { KeywardError } from '../errors.ts';
import { randomPublicBytes } from './random.ts';
import { quote } from './text.ts';

/**
 * 18 bytes: the time, so that the inventory's index grows at its end, then 96 random bits. The first digit is always
 * 4, so the number is positive and has no leading zero for tools to disagree about.
 */
export function newSerial(now: number): string {
  return `4${now.toString(16).padStart(11, '0')}${randomPublicBytes(12).toString('hex')}`;
}

/** Reads a serial as any tool prints it: in either case, with colons or spaces, `0x`, `serial=` or leading zeros. */
export function parseSerial(text: string): string {
  const digits = text
    .toLowerCase()
    .replace(/[:\s]/g, '')
    .replace(/^(serial=)?(0x)?/, '');
  if (!/^[0-9a-f]{1,64}$/.test(digits)) {
    throw new KeywardError('serial_invalid', `${quote(text)} is not a serial number in hex`);
  }
  const significant = digits.replace(/^0+(?=.)/, '');
  return significant.length % 2 === 0 ? significant : `0${significant}`;
}
