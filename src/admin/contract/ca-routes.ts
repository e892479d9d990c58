import * as z from 'zod';
import * as records from './records.ts';
import { byId, duration, failure, instant, list, nothing, pageOf, type Route, rowId, text, word } from './route.ts';

const MAX_SELECTION = 1000;
const words = z.array(word).max(MAX_SELECTION);
const bySerial = z.strictObject({ id: word.describe("The certificate's serial number or its id.") });
const reason = z.enum(records.revocationReasons).optional();

const selection = {
  name: word.optional().describe('Part of a name.'),
  profile: word.optional(),
  requester: word.optional(),
  ca: word.optional().describe('The id of the CA that issued it.'),
};

const certificateFilter = {
  search: word.optional().describe('A name, a serial number, a fingerprint or a requester.'),
  ...selection,
  status: z.enum(records.certificateStatuses).optional(),
  protocol: z.enum(records.protocols).optional(),
  expires_within: duration.optional().describe('Such as 30d. Implies `status=valid`, unless a status is given.'),
  expires_before: instant.optional(),
  expires_after: instant.optional(),
};

export const certificateRoutes = {
  listCertificates: {
    ...list(certificateFilter, records.certificate),
    path: '/api/certificates',
    role: 'viewer',
    description: 'Search X.509 and SSH certificates, newest first.',
  },
  showCertificate: {
    method: 'GET',
    path: '/api/certificates/:id',
    role: 'viewer',
    description: 'Decode a certificate, and give its history.',
    input: bySerial,
    reply: records.decodedCertificate.extend({ history: z.array(records.auditRecord) }),
  },
  downloadCertificate: {
    method: 'GET',
    path: '/api/certificates/:id/download',
    role: 'viewer',
    description: "Download a certificate with its chain, or in OpenSSH's form.",
    input: bySerial,
    reply: z.string(),
    navigation: 'download',
  },
  issueCertificate: {
    method: 'POST',
    path: '/api/certificates',
    role: 'admin',
    description: "Have the worker certify a CSR's key, without a challenge but within the profile's policy.",
    input: z.strictObject({
      csr: z.string().max(65_536).describe('In PEM.'),
      names: words.optional().describe('By default, those in the CSR.'),
      profile: word.optional(),
      template: word.optional(),
      lifetime: duration.optional(),
    }),
    reply: records.decodedCertificate,
  },
  revokeCertificate: {
    method: 'POST',
    path: '/api/certificates/:id/revoke',
    role: 'admin',
    description: 'Revoke a certificate, for good.',
    input: bySerial.extend({ reason }),
    reply: records.certificate.extend({
      published: z.boolean().describe('Whether the CRL or the KRL shows it yet.'),
      worker_running: z.boolean(),
    }),
  },
  revokeCertificates: {
    method: 'POST',
    path: '/api/revocations',
    role: 'admin',
    description: 'Revoke a selection of certificates. One that fails does not stop the others.',
    input: z.strictObject({ ids: words.min(1).describe('Serial numbers or ids.'), reason }),
    reply: z.object({ revoked: z.array(z.string()), failed: z.array(failure.extend({ id: z.string() })) }),
  },
  renewEarly: {
    method: 'POST',
    path: '/api/early-renewals',
    role: 'admin',
    description: 'Tell ACME clients to renew, by serial or by filter. Repeat with `after` until `next` is null.',
    input: z.strictObject({
      serials: words.optional(),
      ...selection,
      all: z.boolean().optional(),
      within: duration.optional(),
      explanation: word.optional().describe('The URL of a page that says why.'),
      after: rowId.optional(),
    }),
    reply: pageOf(z.object({ serial: z.string(), names: z.array(z.string()), renew_by: z.string() })),
  },
} as const satisfies Record<string, Route>;

export const accessRoutes = {
  listRequests: {
    ...list({}, records.request),
    path: '/api/requests',
    role: 'viewer',
    description: 'List the requests that wait for approval, oldest first.',
  },
  showRequest: {
    method: 'GET',
    path: '/api/requests/:id',
    role: 'viewer',
    description: 'Show exactly what would be signed.',
    input: byId,
    reply: records.requestOutcome,
  },
  approveRequest: {
    method: 'POST',
    path: '/api/requests/:id/approve',
    role: 'approver',
    description: 'Let the worker sign a request, if policy still allows.',
    input: byId.extend({ reason: text.optional(), digest: word.optional() }),
    reply: records.requestOutcome,
  },
  rejectRequest: {
    method: 'POST',
    path: '/api/requests/:id/reject',
    role: 'approver',
    description: 'Refuse a request. The reason goes to the client.',
    input: byId.extend({ reason: text.optional() }),
    reply: records.requestOutcome,
  },
  listCredentials: {
    ...list({}, records.credential),
    path: '/api/credentials',
    role: 'viewer',
    description: 'List credentials, oldest first, without their secrets.',
  },
  createCredential: {
    method: 'POST',
    path: '/api/credentials',
    role: 'admin',
    description: 'Make an EAB, CMP or SSH token credential. Its secret is given this one time.',
    input: z.strictObject({
      kind: z.enum(records.credentialKinds),
      name: text,
      profile: word.optional(),
      allow: words.optional(),
      subjects: words.optional(),
      ssh_users: words.optional(),
      ssh_hosts: words.optional(),
      expires: duration.optional(),
      single_use: z.boolean().optional(),
    }),
    reply: records.credential.extend({ secret: z.string(), example_command: z.string() }),
  },
  revokeCredential: {
    method: 'POST',
    path: '/api/credentials/:id/revoke',
    role: 'admin',
    description: 'Revoke a credential, and stop the accounts that are bound to it.',
    input: byId,
    reply: records.credential,
  },
  listAccounts: {
    ...list({ profile: word.optional(), credential: word.optional() }, records.account),
    path: '/api/accounts',
    role: 'viewer',
    description: 'List ACME accounts, oldest first.',
  },
  showAccount: {
    method: 'GET',
    path: '/api/accounts/:id',
    role: 'viewer',
    description: 'Show an ACME account.',
    input: byId,
    reply: records.account.extend({
      url: z.string(),
      credential_name: z.string().nullable(),
      pending_orders: z.number(),
    }),
  },
  listOrders: {
    ...list({ id: word }, records.order),
    path: '/api/accounts/:id/orders',
    role: 'viewer',
    description: "List an account's recent orders, newest first, with why each challenge failed.",
  },
  deactivateAccount: {
    method: 'POST',
    path: '/api/accounts/:id/deactivate',
    role: 'admin',
    description: 'Stop an account for good. Its certificates stay valid.',
    input: byId,
    reply: records.account,
  },
} as const satisfies Record<string, Route>;

const auditFilter = {
  event: word.optional(),
  actor: word.optional(),
  serial: word.optional(),
  since: duration.optional(),
  order: z.enum(['newest', 'oldest']).optional().describe('By default, newest first.'),
};

export const healthRoutes = {
  overview: {
    method: 'GET',
    path: '/api/overview',
    role: 'viewer',
    description: 'Recent activity, coming expiries, and the health of the workers, the queue and the CAs.',
    input: nothing,
    reply: records.overview,
  },
  listAudit: {
    ...list(auditFilter, records.auditRecord),
    path: '/api/audit',
    role: 'viewer',
    description: 'Search the audit trail.',
  },
  listAuditEvents: {
    method: 'GET',
    path: '/api/audit/events',
    role: 'viewer',
    description: 'Name every event that the audit trail can hold.',
    input: nothing,
    reply: z.array(z.string()),
  },
  listJobs: {
    ...list({ status: z.enum(['waiting', 'running', 'failed']).optional() }, records.job),
    path: '/api/jobs',
    role: 'viewer',
    description: 'List the jobs that wait, run, or have failed for good, oldest first.',
  },
  retryJob: {
    method: 'POST',
    path: '/api/jobs/:id/retry',
    role: 'admin',
    description: 'Run a waiting or failed job again now.',
    input: byId,
    reply: records.job,
  },
  showAuthorities: {
    method: 'GET',
    path: '/api/authorities',
    role: 'viewer',
    description: 'Show the X.509 and SSH CAs, with what is needed to trust them.',
    input: nothing,
    reply: records.trust,
  },
  listProfiles: {
    method: 'GET',
    path: '/api/profiles',
    role: 'viewer',
    description: 'List the profiles, with their names, templates and addresses.',
    input: nothing,
    reply: z.array(records.profile),
  },
} as const satisfies Record<string, Route>;
