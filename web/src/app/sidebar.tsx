import { useEffect, useState } from 'react';
import { call } from '../api/call.ts';
import { LIVE, useQuery } from '../api/query.ts';
import { type Caller, session, useMay } from '../api/session.ts';
import { useSignal } from '../signal.ts';
import { Brand } from '../ui/brand.tsx';
import { Icon } from '../ui/icon.tsx';
import { address, Link, navigate } from '../ui/location.tsx';
import { Notice } from '../ui/states.tsx';
import { asSentence } from '../ui/words.ts';
import { sections } from './sections.tsx';
import { ThemeButton } from './theme.tsx';

export function Sidebar({ caller }: { caller: Caller }) {
  const may = useMay();
  const here = useSignal(address).pathname.split('/')[1];
  const [open, setOpen] = useState(false);
  useEffect(() => address.subscribe(() => setOpen(false)), []);
  const currentIf = (path: string) => (path === here ? 'page' : undefined);

  return (
    <header className="sidebar" data-open={open}>
      <div className="sidebar-top">
        <Link to="/">
          <Brand />
        </Link>
        <button type="button" className="button menu" aria-expanded={open} onClick={() => setOpen(!open)}>
          <Icon name={open ? 'close' : 'menu'} />
          Menu
        </button>
      </div>
      <nav aria-label="Sections">
        {sections.map(
          ({ path, entry, needs }) =>
            entry &&
            may(needs) && (
              <Link key={path} className="nav-item" to={`/${path}`} aria-current={currentIf(path)}>
                <Icon name={entry.icon} />
                {entry.label}
                {path === 'approvals' && <WaitingCount />}
              </Link>
            ),
        )}
      </nav>
      <div className="sidebar-bottom">
        <Link className="nav-item" to="/me" aria-current={currentIf('me')}>
          <span className="avatar" aria-hidden="true">
            {caller.operator.name.charAt(0)}
          </span>
          <span className="who">
            <span className="hidden">Your account: </span>
            {caller.operator.name} <small>{caller.role}</small>
          </span>
        </Link>
        <ThemeButton />
        {caller.method !== 'certificate' && <SignOut />}
      </div>
    </header>
  );
}

function WaitingCount() {
  const { data } = useQuery('listRequests', {}, LIVE);
  if (!data?.items.length) return null;
  return (
    <span className="count">
      {data.items.length}
      {data.next && '+'}
      <span className="hidden"> waiting</span>
    </span>
  );
}

function SignOut() {
  const [error, setError] = useState<Error>();
  async function signOut() {
    await call('signOut', {});
    session.set({ state: 'signed-out' });
    navigate('/sign-in');
  }
  return (
    <>
      <button type="button" className="nav-item" onClick={() => signOut().catch(setError)}>
        <Icon name="leave" />
        Sign out
      </button>
      {error && <Notice tone="bad">You are still signed in. {asSentence(error.message)}</Notice>}
    </>
  );
}
