import { Link, withParameters } from '../../ui/location.tsx';

/** A requester or an actor. An ACME account leads to its page, and anyone else to what they have done. */
export function Actor({ is, clipped = false }: { is: string; clipped?: boolean }) {
  const [, account] = /^acme:([\w-]+)$/.exec(is) ?? [];
  const to = account ? `/accounts/${account}` : withParameters('/audit', { actor: is });
  return (
    <Link to={to} className={clipped ? 'clipped' : undefined} title={clipped ? is : undefined}>
      {/* Ids begin with a time, so it is their ends that differ. */}
      {clipped ? is.replace(/:[0-9a-f]{24}(?=[0-9a-f]{8}$)/, ':…') : is}
    </Link>
  );
}
