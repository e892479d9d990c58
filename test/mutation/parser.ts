export interface Parser {
  name: string;
  /** Each is good as it stands. */
  fixtures: Buffer[];
  /** Reads the input as far as the product would, and throws to refuse it. */
  parse(input: Buffer): unknown;
  /** By default, any KeywardError. */
  isRefusal?(error: unknown): boolean;
}

export function binary(name: string, fixtures: Buffer[], parse: Parser['parse']): Parser {
  return { name, fixtures, parse };
}

/** A fixture that is not a string is written as JSON. */
export function text(name: string, fixtures: (string | object)[], parse: (input: string) => unknown): Parser {
  const bytes = fixtures.map((each) => Buffer.from(typeof each === 'string' ? each : JSON.stringify(each)));
  return binary(name, bytes, (input) => parse(input.toString()));
}
