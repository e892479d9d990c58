// Errors become HTTP answers here, and nowhere else.
import type { FastifyError, FastifyReply, FastifyRequest } from 'fastify';
import { KeywardError } from '../errors.ts';
import { logFailure } from '../network/http.ts';
import { STORE_UNAVAILABLE } from '../store/store.ts';
import type { Log } from '../telemetry/log.ts';
import type { Failure } from './contract/index.ts';
import { KEYS_UNREADABLE } from './sign-in/door.ts';
import { THROTTLED } from './sign-in/throttle.ts';

export const MAX_BODY_BYTES = 128 * 1024;

/** Any other failure that we foresaw is the request's fault. */
const codesByStatus = {
  401: ['unauthenticated', 'sign_in_failed', 'code_required'],
  403: ['forbidden', 'csrf'],
  404: ['route', 'certificate', 'request', 'credential', 'account', 'job', 'operator', 'token', 'session'].map(
    (thing) => `${thing}_unknown`,
  ),
  409: [
    'already_revoked',
    'account_inactive',
    'request_not_waiting',
    'request_changed',
    'operator_exists',
    'operator_changed',
    'operator_disabled',
  ],
  429: [THROTTLED],
  503: [KEYS_UNREADABLE, 'busy', 'no_worker', 'issuance_failed'],
};
const statuses = new Map(
  Object.entries(codesByStatus).flatMap(([status, codes]) => codes.map((code) => [code, Number(status)])),
);

/** Their messages name paths and hosts, and a stranger may be asking. */
const OURS = [STORE_UNAVAILABLE, 'file_error', 'key_invalid', 'secret_unreadable'];

function explain(error: FastifyError, request: FastifyRequest, log: Log): [number, Failure] {
  if (error instanceof KeywardError && !OURS.includes(error.code))
    return [statuses.get(error.code) ?? 400, { code: error.code, message: error.message }];
  const { statusCode = 500 } = error;
  if (statusCode < 500) {
    const message = `send a JSON object of at most ${MAX_BODY_BYTES / 1024} KiB, as application/json`;
    return [statusCode, { code: 'request_malformed', message }];
  }
  logFailure(log, request, error);
  if (error.code === STORE_UNAVAILABLE)
    return [503, { code: error.code, message: 'the database is unavailable; try again shortly' }];
  const fault = OURS.includes(error.code) ? 'the admin role cannot use one of its keys' : 'the CA failed';
  return [500, { code: 'internal', message: `${fault}; its log has request ${request.id}` }];
}

export function answerFailure(log: Log) {
  return (error: FastifyError, request: FastifyRequest, reply: FastifyReply) => {
    const [status, failure] = explain(error, request, log);
    if (status === 401) reply.header('www-authenticate', 'Bearer');
    if (status === 503) reply.header('retry-after', '2');
    return reply.code(status).removeHeader('content-disposition').type('application/json').send(failure);
  };
}
