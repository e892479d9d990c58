import * as z from 'zod';
import { quote } from '../formats/text.ts';
import { Problem } from './problem.ts';

const MAX_CONTACTS = 10;
const MAX_ADDRESS = 254;

/** RFC 8555 §7.3: each is a mailto URL with one address and no header fields. */
export function checkContacts(contacts: string[]): void {
  if (contacts.length > MAX_CONTACTS) throw new Problem('invalidContact', `at most ${MAX_CONTACTS} contacts are kept`);
  for (const contact of contacts) {
    if (!/^mailto:/i.test(contact)) {
      throw new Problem('unsupportedContact', `${quote(contact)} is not a mailto: URL, the only kind supported`);
    }
    const address = contact.slice('mailto:'.length);
    if (address.length > MAX_ADDRESS || address.includes('?') || !z.regexes.html5Email.test(address)) {
      throw new Problem('invalidContact', `${quote(contact)} must hold one email address and nothing else`);
    }
  }
}
