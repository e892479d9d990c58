import { linkTo } from '../../api/call.ts';
import { LIVE, useQuery } from '../../api/query.ts';
import { useMay } from '../../api/session.ts';
import { Status } from '../../ui/badge.tsx';
import { DialogButton } from '../../ui/dialog.tsx';
import { ListFooter } from '../../ui/listing.tsx';
import { Link, useParameters } from '../../ui/location.tsx';
import { Card, Page } from '../../ui/page.tsx';
import { Empty, Loaded, Notice } from '../../ui/states.tsx';
import { asSentence, titleOf } from '../../ui/words.ts';
import { ApproveDialog, RejectDialog } from './decide.tsx';
import { Applicant, type Request, Terms } from './terms.tsx';

export function ApprovalsPage() {
  const query = useQuery('listRequests', { after: useParameters().after }, LIVE);
  return (
    <Page title="Approvals" summary="Requests that policy allows, but only once a person agrees. Oldest first.">
      <Loaded query={query}>
        {({ items, next }) => (
          <>
            {items.length === 0 && (
              <Empty icon="approval" title="Nothing is waiting">
                A request stops here when its profile’s <code>approval</code> setting covers one of its names.
              </Empty>
            )}
            {items.map((request) => (
              <RequestCard key={request.id} request={request} />
            ))}
            <ListFooter count={items.length} next={next} exportLink={(format) => linkTo('listRequests', { format })} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

export function ApprovalPage({ id }: { id: string }) {
  const query = useQuery('showRequest', { id }, LIVE);
  return (
    <Page title="Request" parent={{ to: '/approvals', label: 'Approvals' }}>
      <Loaded query={query}>
        {(request) => (
          <>
            {request.serial && (
              <Notice tone="good">
                It was signed. <Link to={`/certificates/${request.serial}`}>See the certificate</Link>.
              </Notice>
            )}
            {request.refusal && <Notice tone="warn">{asSentence(request.refusal)}</Notice>}
            <RequestCard request={request} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

function RequestCard({ request }: { request: Request }) {
  const may = useMay();
  const title = titleOf(request);
  const waiting = request.status === 'waiting';
  const actions = waiting && may('approveRequest') && (
    <>
      <DialogButton look="risky" label={`Reject ${title}`} dialog={<RejectDialog request={request} />}>
        Reject
      </DialogButton>
      <DialogButton look="primary" label={`Approve ${title}`} dialog={<ApproveDialog request={request} />}>
        Approve
      </DialogButton>
    </>
  );
  return (
    <Card title={title} badge={<Status is={request.status} />} actions={actions}>
      <div className="columns">
        <div>
          <h3>{waiting ? 'What would be signed' : 'What was asked for'}</h3>
          <Terms request={request} />
        </div>
        <div>
          <h3>Who asks</h3>
          <Applicant request={request} />
        </div>
      </div>
    </Card>
  );
}
