import { type AuditEvent, audit, refusalEvent } from '../../audit/audit.ts';
import { keyHash } from '../../formats/keys.ts';
import { timestamp } from '../../formats/text.ts';
import { fingerprint } from '../../formats/x509.ts';
import { refuse } from '../../policy/refusal.ts';
import { addAuthority } from '../../store/authorities.ts';
import { findCertificate, insertCertificate } from '../../store/certificates.ts';
import { timeOfId } from '../../store/ids.ts';
import { closeRequest, findRequest } from '../../store/requests.ts';
import type { RequestRow } from '../../store/schema.ts';
import type { Transaction } from '../../store/store.ts';
import { type Outcome, runPipeline } from '../pipeline.ts';
import type { Worker } from '../worker.ts';
import type { JobHandler } from './job.ts';

export const issueJob: JobHandler = {
  concurrency: 128,
  /** About an hour, for a signer to come back in. */
  maxAttempts: 360,

  async run(job, worker) {
    const { store, clock, log, metrics } = worker;
    const id = job.subject;
    const [row, issued] = await Promise.all([findRequest(store, { id }), findCertificate(store, { id })]);
    if (row?.status !== 'pending') return;
    const outcome: Outcome = issued
      ? refuse('evidence_refused', 'this request already has its certificate')
      : await runPipeline(row, job, worker);
    const record = await job.settle((tx) => commit(tx, row, outcome, worker));
    if (!record) return;

    const { event, actor, profile, serial, detail } = record;
    log.info({ event, request_id: job.traceId, actor, profile, serial, ...detail }, event.replace('_', ' '));
    if (outcome.kind === 'refused' && outcome.cause) {
      log.error(
        { event: 'issuance_error', request_id: job.traceId, code: outcome.code, error: outcome.cause },
        outcome.detail,
      );
    }
    const protocol = outcome.case ? row.protocol : 'unverified';
    metrics.issuance.observe({ protocol, outcome: outcome.kind }, Math.max(0, clock() - timeOfId(job.id)) / 1000);
  },

  async giveUp(tx, job, worker) {
    const row = await findRequest(tx, { id: job.subject });
    const refusal = refuse('issuance_failed', "the issuer kept failing; the CA's operator can see why in its job list");
    if (row) await commit(tx, row, refusal, worker);
  },
};

/** One transaction holds the certificate, its inventory row and its audit record. Until it commits, none exists. */
async function commit(tx: Transaction, row: RequestRow, outcome: Outcome, worker: Worker) {
  const now = worker.clock();
  const { case: _, ...result } = outcome;
  const refusal = outcome.kind === 'refused' ? JSON.stringify(result) : null;
  const closed = await closeRequest(tx, { id: row.id, status: outcome.kind, refusal });
  // What has been signed is recorded even if its request was withdrawn meanwhile.
  if (!closed && outcome.kind === 'refused') return undefined;

  const about = {
    request: row.id,
    protocol: row.protocol,
    address: outcome.case?.caller?.address,
    credential: outcome.case?.request.limitation?.credential,
    names: outcome.case?.request.names.map(({ value }) => value),
  };
  if (outcome.kind === 'refused') {
    const record: AuditEvent = refusalEvent(
      outcome.case?.request.requester ?? 'unverified',
      row.profile,
      outcome,
      about,
    );
    await audit(tx, now, record);
    return record;
  }

  const { der, serial, authorityId, notBefore, notAfter, template } = outcome;
  const { request, profile } = outcome.case;
  const key = keyHash(request.publicKey);
  const record: AuditEvent = {
    event: 'certificate_issued',
    actor: request.requester,
    profile,
    serial,
    detail: { ...about, template, not_after: timestamp(notAfter), key, fingerprint: fingerprint(der), ca: authorityId },
  };
  if (outcome.authority) await addAuthority(tx, outcome.authority);
  await Promise.all([
    insertCertificate(tx, {
      id: row.id,
      serial,
      authorityId,
      protocol: row.protocol,
      profile,
      requester: request.requester,
      template,
      names: request.names.map(({ value }) => value).join(' '),
      keyHash: key,
      notBefore,
      notAfter,
      issuedAt: now,
      revokedAt: null,
      reason: null,
      replacedBy: null,
      renewFrom: null,
      renewBy: null,
      renewalUrl: null,
      der,
    }),
    audit(tx, now, record),
  ]);
  return record;
}
