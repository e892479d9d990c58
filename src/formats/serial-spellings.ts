import { KeywardError } from '../errors.ts';
import { parseSerial } from './serial.ts';

/** The serials that typed text can mean, as the inventory spells them. None, if it is not a number. */
export function serialSpellings(text: string): string[] {
  try {
    const serial = parseSerial(text);
    // sshd and ssh-keygen print a serial in decimal, and ours all have 19 digits.
    return /^\d{19}$/.test(text) ? [BigInt(text).toString(16), serial] : [serial];
  } catch (error) {
    if (error instanceof KeywardError) return [];
    throw error;
  }
}
