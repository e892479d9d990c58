import { useState } from 'react';
import { ApiError, call, linkTo } from '../../api/call.ts';
import { useQuery } from '../../api/query.ts';
import { startSession } from '../../api/session.ts';
import { TextField } from '../../ui/fields.tsx';
import { type Entries, Form } from '../../ui/form.tsx';
import { address, useParameters } from '../../ui/location.tsx';
import { Notice } from '../../ui/states.tsx';
import { asSentence } from '../../ui/words.ts';
import { Gate } from './gate.tsx';

const RETURN_KEY = 'keyward-return';

/** Anyone can write a link, so the code in it is looked up and never shown. */
const ssoFailures = new Map([
  ['operator_unknown', 'Your provider knows you, but no operator here signs in as you. Ask an admin to add you.'],
  ['sso_denied', 'Your provider did not let you through.'],
  ['sso_expired', 'That sign-in took too long, or began at another address. Try again.'],
]);
const SSO_FAILED = 'Single sign-on did not succeed. Try again; the server’s log says why.';

/** Single sign-on leaves the page and always comes back to `/`. */
function rememberReturnPath(): void {
  const { pathname, search } = address.get();
  if (pathname !== '/sign-in') sessionStorage.setItem(RETURN_KEY, pathname + search);
}

export function takeReturnPath(): string | null {
  const path = sessionStorage.getItem(RETURN_KEY);
  sessionStorage.removeItem(RETURN_KEY);
  return path;
}

export function SignInPage({ expired }: { expired: boolean }) {
  const options = useQuery('signInOptions', {}).data;
  const ssoError = useParameters().error;
  const [needsCode, setNeedsCode] = useState(false);

  async function signIn(form: Entries) {
    const proof = { name: form.raw('name').trim(), password: form.raw('password'), code: form.optional('code') };
    try {
      startSession(await call('signIn', proof));
    } catch (error) {
      if (!(error instanceof ApiError && error.code === 'code_required')) throw error;
      setNeedsCode(true);
    }
  }

  return (
    <Gate title="Sign in">
      {expired && <Notice>Your session has ended. Sign in to carry on where you were.</Notice>}
      {options?.problem && <Notice tone="warn">{asSentence(options.problem)}</Notice>}
      {ssoError && <Notice tone="bad">{ssoFailures.get(ssoError) ?? SSO_FAILED}</Notice>}
      <Form action="Sign in" onSubmit={signIn}>
        <TextField label="Name" name="name" autoComplete="username" required autoFocus />
        <TextField label="Password" name="password" type="password" autoComplete="current-password" required />
        {needsCode && (
          <TextField
            label="Code"
            hint="Six digits from your authenticator app, or one of your recovery codes."
            name="code"
            autoComplete="one-time-code"
            required
            autoFocus
          />
        )}
      </Form>
      {options?.sso && (
        <a className="button" href={linkTo('startSso', {})} onClick={rememberReturnPath}>
          Continue with {options.sso}
        </a>
      )}
      <small>
        Locked out? An admin can give you a new set-up link, here or with <code>keyward operator reset</code>.
      </small>
    </Gate>
  );
}
