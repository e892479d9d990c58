import { messageOf } from '../errors.ts';
import { type Name, parseDnsName, parseIpName, uniqueNames } from '../formats/names.ts';
import { quote } from '../formats/text.ts';
import { Problem, type Subproblem } from './problem.ts';

const parsers = new Map([
  ['dns', parseDnsName],
  ['ip', parseIpName],
]);

/** Reports every identifier that is wrong, each as a subproblem (RFC 8555 §6.7.1). */
export function readIdentifiers(identifiers: Subproblem['identifier'][]): Name[] {
  const names: Name[] = [];
  const subproblems: Subproblem[] = [];
  for (const identifier of identifiers) {
    const parse = parsers.get(identifier.type);
    try {
      if (!parse) throw new Error(`identifiers of type ${quote(identifier.type)} are not supported; use dns or ip`);
      names.push(parse(identifier.value));
    } catch (error) {
      subproblems.push({
        type: parse ? 'rejectedIdentifier' : 'unsupportedIdentifier',
        detail: messageOf(error),
        identifier,
      });
    }
  }
  const [first] = subproblems;
  if (!first) return uniqueNames(names);
  const type = subproblems.every((each) => each.type === first.type) ? first.type : 'malformed';
  throw new Problem(type, first.detail, { subproblems });
}
