import { call, linkTo } from '../../api/call.ts';
import { LIVE, useQuery } from '../../api/query.ts';
import { useMay } from '../../api/session.ts';
import type { Item } from '../../api/types.ts';
import { Status } from '../../ui/badge.tsx';
import { DialogButton, FormDialog } from '../../ui/dialog.tsx';
import { choicesOf } from '../../ui/fields.tsx';
import { ChoiceFilter, Filters } from '../../ui/filters.tsx';
import { oneOf } from '../../ui/form.tsx';
import { Listing } from '../../ui/listing.tsx';
import { useParameters } from '../../ui/location.tsx';
import { Page } from '../../ui/page.tsx';
import { Empty, Notice } from '../../ui/states.tsx';
import type { Column } from '../../ui/table.tsx';
import { RelativeTime } from '../../ui/time.tsx';
import { announce } from '../../ui/toast.tsx';
import { asSentence, capitalized, inWords } from '../../ui/words.ts';

type Job = Item<'listJobs'>;

const statuses = ['waiting', 'running', 'failed'] as const;

const columns: Column<Job>[] = [
  {
    label: 'Job',
    kind: 'main',
    cell: (job) => (
      <>
        {inWords(job.kind)}
        <small>
          <code>{job.subject}</code>
        </small>
      </>
    ),
  },
  { label: 'Status', cell: (job) => <Status is={job.status} /> },
  { label: 'Attempts', cell: (job) => job.attempts },
  { label: 'Queued', cell: (job) => <RelativeTime at={job.queued_at} /> },
  { label: 'Last error', kind: 'wide', cell: (job) => job.error && asSentence(job.error) },
];

const retryColumn: Column<Job> = {
  label: 'Actions',
  kind: 'actions',
  cell: (job) =>
    job.status !== 'running' && (
      <DialogButton look="small" label={`Retry ${inWords(job.kind)} ${job.subject}`} dialog={<RetryDialog job={job} />}>
        Retry
      </DialogButton>
    ),
};

export function JobsPage() {
  const may = useMay();
  const parameters = useParameters();
  const status = oneOf(statuses, parameters.status);
  const query = useQuery('listJobs', { status, after: parameters.after }, LIVE);
  return (
    <Page title="Jobs" summary="What the workers still have to do, and what they gave up on.">
      <Filters>
        <ChoiceFilter name="status" label="Status" choices={choicesOf(statuses, capitalized)} />
      </Filters>
      <Listing
        label="Jobs"
        query={query}
        columns={[...columns, may('retryJob') && retryColumn]}
        exportLink={(format) => linkTo('listJobs', { status, format })}
        empty={
          <Empty icon="approval" title="The queue is empty">
            A job is listed only while it waits or runs, or once it has failed.
          </Empty>
        }
      />
    </Page>
  );
}

function RetryDialog({ job }: { job: Job }) {
  async function retry() {
    await call('retryJob', { id: job.id });
    announce('The job is queued to run now.');
  }
  return (
    <FormDialog title="Run this job again?" action="Retry now" onSubmit={retry}>
      <p>A worker will take it at once. If the cause is still there, it will fail again.</p>
      {job.error && <Notice>{asSentence(job.error)}</Notice>}
    </FormDialog>
  );
}
