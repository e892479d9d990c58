import { KeywardError } from '../errors.ts';
import type { Csr } from '../formats/csr.ts';
import { type Name, parseDnsName, parseIpName, parseName, uniqueNames } from '../formats/names.ts';
import { quote } from '../formats/text.ts';

/** Every name that a CSR asks for, in its subject or its extension (RFC 8555 §7.4). None is silently dropped. */
export function namesInCsr(csr: Csr): Name[] {
  const [other] = csr.otherNames;
  if (other !== undefined) {
    throw new KeywardError('csr_names', `the CSR asks for ${quote(other)}; only DNS names and IP addresses are issued`);
  }
  const alternatives = csr.names.map(({ type, value }) => (type === 'ip' ? parseIpName(value) : parseDnsName(value)));
  return uniqueNames([...csr.commonNames.map(parseName), ...alternatives]);
}
