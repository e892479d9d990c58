import { call } from '../../api/call.ts';
import { useQuery } from '../../api/query.ts';
import type { Caller } from '../../api/session.ts';
import { DialogButton, FormDialog } from '../../ui/dialog.tsx';
import { Card, Page } from '../../ui/page.tsx';
import { Loaded, Notice } from '../../ui/states.tsx';
import { announce } from '../../ui/toast.tsx';
import { SessionTable } from '../operators/sessions.tsx';
import { Tokens } from '../operators/tokens.tsx';
import { SignInFactors } from './factors.tsx';

export function OwnPage() {
  const me = useQuery('me', {});
  return (
    <Page
      title="Your account"
      summary={me.data && `Signed in as ${me.data.operator.name}, with the ${me.data.role} role.`}
    >
      <Loaded query={me}>
        {(caller) =>
          caller.method === 'certificate' ? (
            <Notice>Your client certificate signs you in, so there is no password or session to look after.</Notice>
          ) : (
            <Access caller={caller} />
          )
        }
      </Loaded>
    </Page>
  );
}

function Access({ caller }: { caller: Caller }) {
  const sessions = useQuery('listOwnSessions', {});
  const tokens = useQuery('listOwnTokens', {});
  const endButton = ({ id, address, current }: { id: string; address: string; current: boolean }) =>
    !current && (
      <DialogButton look="small risky" label={`End the session from ${address}`} dialog={<EndDialog id={id} />}>
        End
      </DialogButton>
    );
  return (
    <>
      {caller.operator.password && <SignInFactors operator={caller.operator} />}
      <Card title="Sessions">
        <Loaded query={sessions}>{(rows) => <SessionTable sessions={rows} action={endButton} />}</Loaded>
      </Card>
      <Loaded query={tokens}>
        {(rows) => (
          <Tokens
            tokens={rows}
            role={caller.role}
            create={(token) => call('createOwnToken', token)}
            revoke={(id) => call('revokeOwnToken', { id })}
          />
        )}
      </Loaded>
    </>
  );
}

function EndDialog({ id }: { id: string }) {
  async function end() {
    await call('endOwnSession', { id });
    announce('Ended the session.');
  }
  return (
    <FormDialog title="End this session?" action="End session" danger onSubmit={end}>
      <p>That browser is signed out at once. If it was not yours, change your password too.</p>
    </FormDialog>
  );
}
