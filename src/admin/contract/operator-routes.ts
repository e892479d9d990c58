import * as z from 'zod';
import * as records from './operator-records.ts';
import { byId, duration, list, nothing, type Route, roles, word } from './route.ts';

const password = z.string().max(1024);
const newPassword = password.min(
  records.MIN_PASSWORD_LENGTH,
  `must have at least ${records.MIN_PASSWORD_LENGTH} characters`,
);
const code = z.string().max(64);
const role = z.enum(roles);
const byName = z.strictObject({ operator: word.describe("The operator's name.") });
const newToken = {
  name: word,
  role: role.optional().describe("By default, the operator's."),
  expires: duration.optional().describe('By default 90d.'),
};

export const signInRoutes = {
  signInOptions: {
    method: 'GET',
    path: '/api/sign-in',
    role: 'public',
    description: 'Say how operators can sign in, or why nobody can.',
    input: nothing,
    reply: z.object({
      sso: z.string().nullable().describe("The provider's label, if there is one."),
      problem: z.string().nullable(),
    }),
  },
  signIn: {
    method: 'POST',
    path: '/api/sign-in',
    role: 'public',
    description: 'Start a session. Fails with `code_required` when only the TOTP or recovery code is missing.',
    input: z.strictObject({ name: word, password, code: code.optional().describe('A TOTP code or a recovery code.') }),
    reply: records.caller,
  },
  startSso: {
    method: 'GET',
    path: '/api/sso/start',
    role: 'public',
    description: 'Go to the OIDC provider. It ends at `/`, or at `/sign-in?error=<code>`.',
    input: nothing,
    reply: z.string(),
    navigation: 'redirect',
  },
  finishSso: {
    method: 'GET',
    path: '/api/sso/callback',
    role: 'public',
    description: 'Where the OIDC provider sends the browser back.',
    input: z.object({
      code: z.string().max(8192).optional(),
      state: word.optional(),
      iss: word.optional(),
      error: word.optional(),
    }),
    reply: z.string(),
    navigation: 'redirect',
  },
  startSetUp: {
    method: 'POST',
    path: '/api/set-up/start',
    role: 'public',
    description: 'Check the token of a set-up link, without using it up, and give the TOTP secret to enrol.',
    input: z.strictObject({ token: word }),
    reply: z.object({ name: z.string(), role, totp: records.totpEnrolment, totp_required: z.boolean() }),
  },
  finishSetUp: {
    method: 'POST',
    path: '/api/set-up/finish',
    role: 'public',
    description: 'Use a set-up link up: set the password, enrol TOTP if a code is given, and start a session.',
    input: z.strictObject({ token: word, password: newPassword, code: code.optional() }),
    reply: records.caller.extend(records.recoveryCodes.shape),
  },
  openApi: {
    method: 'GET',
    path: '/api/openapi.json',
    role: 'public',
    description: 'Describe this API in OpenAPI 3.1.',
    input: nothing,
    reply: z.record(z.string(), z.unknown()),
  },
} as const satisfies Record<string, Route>;

const own = { role: 'viewer', browserOnly: true } as const;

export const ownRoutes = {
  me: {
    method: 'GET',
    path: '/api/me',
    role: 'viewer',
    description: 'Say who is calling.',
    input: nothing,
    reply: records.caller,
  },
  signOut: {
    ...own,
    method: 'POST',
    path: '/api/sign-out',
    description: 'End this session.',
    input: nothing,
    reply: nothing,
  },
  changePassword: {
    ...own,
    method: 'POST',
    path: '/api/me/password',
    description: 'Change your password, and end your other sessions.',
    input: z.strictObject({ password, new_password: newPassword }),
    reply: nothing,
  },
  startTotp: {
    ...own,
    method: 'POST',
    path: '/api/me/totp/start',
    description: 'Get a new TOTP secret. The old one works until the new one is confirmed.',
    input: z.strictObject({ password }),
    reply: records.totpEnrolment,
  },
  confirmTotp: {
    ...own,
    method: 'POST',
    path: '/api/me/totp/confirm',
    description: 'Switch to the new TOTP secret, and get new recovery codes.',
    input: z.strictObject({ code }),
    reply: records.recoveryCodes,
  },
  renewRecoveryCodes: {
    ...own,
    method: 'POST',
    path: '/api/me/recovery-codes',
    description: 'Replace your recovery codes.',
    input: z.strictObject({ password }),
    reply: records.recoveryCodes,
  },
  listOwnSessions: {
    ...own,
    method: 'GET',
    path: '/api/me/sessions',
    description: 'List your sessions.',
    input: nothing,
    reply: z.array(records.browserSession),
  },
  endOwnSession: {
    ...own,
    method: 'DELETE',
    path: '/api/me/sessions/:id',
    description: 'End one of your sessions.',
    input: byId,
    reply: nothing,
  },
  listOwnTokens: {
    ...own,
    method: 'GET',
    path: '/api/me/tokens',
    description: 'List your API tokens.',
    input: nothing,
    reply: z.array(records.apiToken),
  },
  createOwnToken: {
    ...own,
    method: 'POST',
    path: '/api/me/tokens',
    description: 'Make an API token that acts as you. Its secret is given this one time.',
    input: z.strictObject(newToken),
    reply: records.newApiToken,
  },
  revokeOwnToken: {
    ...own,
    method: 'DELETE',
    path: '/api/me/tokens/:id',
    description: 'Revoke one of your API tokens.',
    input: byId,
    reply: nothing,
  },
} as const satisfies Record<string, Route>;

const sso = word.describe('The value of the claim that `admin.oidc.claim` names.');
const fingerprint = word.describe('The SHA-256 fingerprint of a client certificate, in hex.');

export const operatorRoutes = {
  listOperators: {
    ...list({}, records.operator),
    path: '/api/operators',
    role: 'admin',
    description: 'List operators, oldest first.',
  },
  createOperator: {
    method: 'POST',
    path: '/api/operators',
    role: 'admin',
    description: 'Add an operator. One with no `sso`, `certificate` or `automation` gets a set-up link.',
    input: z.strictObject({
      name: word,
      role,
      sso: sso.optional(),
      certificate: fingerprint.optional(),
      automation: z.boolean().optional().describe('It will use only API tokens.'),
    }),
    reply: records.invitation,
  },
  showOperator: {
    method: 'GET',
    path: '/api/operators/:operator',
    role: 'admin',
    description: 'Show an operator, with their sessions and API tokens.',
    input: byName,
    reply: records.operator.extend({ sessions: z.array(records.browserSession), tokens: z.array(records.apiToken) }),
  },
  updateOperator: {
    method: 'PATCH',
    path: '/api/operators/:operator',
    role: 'admin',
    description: 'Change a role or a way to sign in, or disable an operator. Null removes a way to sign in.',
    input: byName.extend({
      role: role.optional(),
      disabled: z.boolean().optional(),
      sso: sso.nullable().optional(),
      certificate: fingerprint.nullable().optional(),
    }),
    reply: records.operator,
  },
  resetOperator: {
    method: 'POST',
    path: '/api/operators/:operator/reset',
    role: 'admin',
    description: "Forget an operator's password, TOTP, sessions and API tokens, and give a new set-up link.",
    input: byName,
    reply: records.invitation,
  },
  endSessions: {
    method: 'DELETE',
    path: '/api/operators/:operator/sessions',
    role: 'admin',
    description: "End all of an operator's sessions.",
    input: byName,
    reply: nothing,
  },
  createToken: {
    method: 'POST',
    path: '/api/operators/:operator/tokens',
    role: 'admin',
    description: 'Make an API token for an operator. Its secret is given this one time.',
    input: byName.extend(newToken),
    reply: records.newApiToken,
  },
  revokeToken: {
    method: 'DELETE',
    path: '/api/operators/:operator/tokens/:id',
    role: 'admin',
    description: "Revoke an operator's API token.",
    input: byName.extend({ id: word }),
    reply: nothing,
  },
} as const satisfies Record<string, Route>;
