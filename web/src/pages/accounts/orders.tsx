import { linkTo } from '../../api/call.ts';
import { LIVE, useQuery } from '../../api/query.ts';
import type { Item } from '../../api/types.ts';
import { Status } from '../../ui/badge.tsx';
import { Values } from '../../ui/facts.tsx';
import { Listing } from '../../ui/listing.tsx';
import { Link, useParameters } from '../../ui/location.tsx';
import { Empty } from '../../ui/states.tsx';
import type { Column } from '../../ui/table.tsx';
import { RelativeTime } from '../../ui/time.tsx';
import { asSentence } from '../../ui/words.ts';

type Order = Item<'listOrders'>;

const columns: Column<Order>[] = [
  { label: 'Names', kind: 'main', cell: (order) => <Values of={order.names} /> },
  { label: 'Status', cell: (order) => <Status is={order.status} /> },
  { label: 'Ordered', cell: (order) => <RelativeTime at={order.created_at} /> },
  { label: 'Outcome', kind: 'wide', cell: (order) => <Outcome order={order} /> },
];

export function Orders({ account: id }: { account: string }) {
  const query = useQuery('listOrders', { id, after: useParameters().after }, LIVE);
  return (
    <Listing
      label="Orders"
      query={query}
      columns={columns}
      exportLink={(format) => linkTo('listOrders', { id, format })}
      empty={
        <Empty icon="server" title="No recent orders">
          Old orders are cleaned up. Their certificates are kept.
        </Empty>
      }
    />
  );
}

function Outcome({ order: { id, status, serial, refusal, authorizations } }: { order: Order }) {
  if (serial) return <Link to={`/certificates/${serial}`}>See the certificate</Link>;
  if (status === 'waiting') return <Link to={`/approvals/${id}`}>Waiting for approval</Link>;
  if (status === 'ready') return <span className="muted">Validated. The client has not sent its CSR.</span>;
  const unproven = authorizations.filter((authorization) => authorization.status !== 'valid');
  return (
    <ul>
      {refusal && <li className="toned bad">{asSentence(refusal)}</li>}
      {unproven.map(({ name, status, challenge, error }) => (
        <li key={name}>
          <span className={error ? 'toned bad' : 'muted'}>
            {error ? `${challenge ?? 'The challenge'} failed for ${name}` : `${name} is ${status}`}
          </span>
          {error && <small>{asSentence(error.detail)}</small>}
        </li>
      ))}
    </ul>
  );
}
