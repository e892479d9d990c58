// What the API says about operators and the ways in which they sign in.
import * as z from 'zod';
import { roles, time } from './route.ts';

export const MIN_PASSWORD_LENGTH = 12;

export const operator = z.object({
  id: z.string(),
  name: z.string(),
  role: z.enum(roles),
  status: z.enum(['active', 'invited', 'disabled']).describe('`invited` has a set-up link and no password yet.'),
  password: z.boolean(),
  totp: z.boolean(),
  recovery_codes: z.number().describe('How many are left.'),
  sso: z.string().nullable().describe('Who they are at the OIDC provider.'),
  certificate: z.string().nullable().describe('The SHA-256 fingerprint of their client certificate.'),
  created_at: time,
});

export const invitation = operator.extend({
  set_up_url: z.string().nullable().describe('Works once. Its secret is in the fragment: `/set-up#<token>`.'),
  set_up_expires_at: time.nullable(),
});

export const caller = z.object({
  operator,
  role: z.enum(roles).describe("An API token may have less than its operator's."),
  method: z.enum(['password', 'sso', 'token', 'certificate']),
  csrf_token: z.string().nullable(),
  expires_at: time.nullable(),
});

export const browserSession = z.object({
  id: z.string(),
  method: z.enum(['password', 'sso']),
  address: z.string(),
  user_agent: z.string(),
  created_at: time,
  expires_at: time,
  current: z.boolean(),
});

export const apiToken = z.object({
  id: z.string(),
  name: z.string(),
  operator: z.string(),
  role: z.enum(roles),
  created_at: time,
  expires_at: time,
});

export const newApiToken = apiToken.extend({ secret: z.string().describe('Send it as `Authorization: Bearer`.') });

export const totpEnrolment = z.object({
  secret: z.string().describe('Base32, to type in.'),
  uri: z.string().describe('An otpauth: URI, to show as a QR code.'),
});

export const recoveryCodes = z.object({ recovery_codes: z.array(z.string()).describe('Each works once.') });
