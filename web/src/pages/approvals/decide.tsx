import { call } from '../../api/call.ts';
import { FormDialog } from '../../ui/dialog.tsx';
import { TextField } from '../../ui/fields.tsx';
import type { Entries } from '../../ui/form.tsx';
import { announce } from '../../ui/toast.tsx';
import { titleOf } from '../../ui/words.ts';
import { type Request, Terms } from './terms.tsx';

/** `request` stays as it was when the dialog opened, so the digest that is sent names what is on screen. */
export function ApproveDialog({ request }: { request: Request }) {
  async function approve(form: Entries) {
    const { id, digest } = request;
    const { status, refusal } = await call('approveRequest', { id, digest, reason: form.optional('reason') });
    if (status === 'refused') throw new Error(`you approved it, but the worker refused to sign: ${refusal}`);
    announce(
      status === 'issued' ? `Approved and issued: ${titleOf(request)}` : 'Approved. It waits for a worker to sign.',
    );
  }
  return (
    <FormDialog title="Sign this certificate?" action="Approve and sign" onSubmit={approve}>
      <p className="muted">
        Asked for by <bdi>{request.credential ?? request.requester}</bdi>
        {request.address && `, from ${request.address}`}.
      </p>
      <Terms request={request} />
      <TextField label="Note" name="reason" hint="Optional. It goes in the audit trail, with your name." />
    </FormDialog>
  );
}

export function RejectDialog({ request }: { request: Request }) {
  async function reject(form: Entries) {
    await call('rejectRequest', { id: request.id, reason: form.optional('reason') });
    announce(`Rejected: ${titleOf(request)}`);
  }
  return (
    <FormDialog title="Reject this request?" action="Reject request" danger onSubmit={reject}>
      <p>
        Nothing will be signed for{' '}
        <bdi>
          <strong>{titleOf(request)}</strong>
        </bdi>
        . The client can ask again.
      </p>
      <TextField label="Reason" name="reason" hint="Optional. The client is told this." />
    </FormDialog>
  );
}
