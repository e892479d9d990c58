import * as z from 'zod';
import { KeywardError } from '../errors.ts';
import { SECOND } from '../formats/duration.ts';
import { parseJson } from '../formats/json.ts';
import { printable } from '../formats/text.ts';
import type { HttpResponse } from './http-client.ts';

const plainProblem = z.object({ type: z.string().default('unknown'), detail: z.string().default('') });
export const problemSchema = plainProblem.extend({ subproblems: z.array(plainProblem).nullish() });
type ProblemDocument = z.infer<typeof problemSchema>;

const shortType = ({ type }: { type: string }) => type.replace('urn:ietf:params:acme:error:', '');

export function describeProblem(problem: ProblemDocument): string {
  const details = [problem, ...(problem.subproblems ?? [])].map(({ detail }) => detail);
  return printable(`${shortType(problem)}: ${[...new Set(details)].join('; ')}`.slice(0, 1000));
}

export class AcmeError extends KeywardError {
  readonly type: string;
  readonly status: number;
  readonly retryAfterMs: number | undefined;

  constructor(problem: ProblemDocument, response: HttpResponse) {
    super('upstream_refused', `the upstream CA answered ${describeProblem(problem)}`);
    this.type = shortType(problem);
    this.status = response.status;
    this.retryAfterMs = retryAfterOf(response);
  }
}

export function errorOf(response: HttpResponse): AcmeError {
  try {
    return new AcmeError(parseJson(problemSchema, response.body.toString(), 'the problem'), response);
  } catch {
    // A proxy in front of the CA answers with a page of its own.
    return new AcmeError({ type: `HTTP ${response.status}`, detail: 'no problem document' }, response);
  }
}

/** RFC 9110 §10.2.3: seconds, or a date, which is read against the sender's own clock. */
export function retryAfterOf({ headers }: HttpResponse): number | undefined {
  const text = headers['retry-after'] ?? '';
  const ms = /^\d+$/.test(text)
    ? Number(text) * SECOND
    : Date.parse(text) - (Date.parse(headers.date ?? '') || Date.now());
  return Number.isFinite(ms) ? Math.max(0, ms) : undefined;
}
