import type { ReactNode } from 'react';
import { call } from '../../api/call.ts';
import type { Reply } from '../../api/types.ts';
import { DialogButton, FormDialog, openDialog, SecretDialog } from '../../ui/dialog.tsx';
import { TextField } from '../../ui/fields.tsx';
import type { Entries } from '../../ui/form.tsx';
import { Card } from '../../ui/page.tsx';
import { announce } from '../../ui/toast.tsx';
import { counted } from '../../ui/words.ts';
import { NewPasswordFields, newPasswordIn, RecoveryCodes, TotpFields } from '../sign-in/factors.tsx';

export function SignInFactors({ operator: { totp, recovery_codes } }: Pick<Reply<'me'>, 'operator'>) {
  return (
    <Card title="Signing in">
      <ul className="rows">
        <Factor
          name="Password"
          state="Changing it ends your other sessions."
          verb="Change"
          dialog={<PasswordDialog />}
        />
        <Factor
          name="Authenticator app"
          state={totp ? 'Its code is asked for when you sign in.' : 'Not set up: your password alone signs you in.'}
          verb={totp ? 'Replace' : 'Set up'}
          dialog={<StartTotpDialog />}
        />
        {totp && (
          <Factor
            name="Recovery codes"
            state={`${counted(recovery_codes, 'code')} left.`}
            verb="Renew"
            dialog={<RecoveryDialog />}
          />
        )}
      </ul>
    </Card>
  );
}

function Factor({ name, state, verb, dialog }: { name: string; state: string; verb: string; dialog: ReactNode }) {
  return (
    <li>
      <div>
        {name}
        <small>{state}</small>
      </div>
      <DialogButton look="small" label={`${verb} ${name.toLowerCase()}`} dialog={dialog}>
        {verb}
      </DialogButton>
    </li>
  );
}

function CurrentPassword() {
  return (
    <TextField label="Current password" name="password" type="password" autoComplete="current-password" required />
  );
}

function PasswordDialog() {
  async function change(form: Entries) {
    await call('changePassword', { password: form.raw('password'), new_password: newPasswordIn(form) });
    announce('Changed your password, and ended your other sessions.');
  }
  return (
    <FormDialog title="Change your password" action="Change password" onSubmit={change}>
      <CurrentPassword />
      <NewPasswordFields />
    </FormDialog>
  );
}

function StartTotpDialog() {
  async function start(form: Entries) {
    openDialog(<ConfirmTotpDialog enrolment={await call('startTotp', { password: form.raw('password') })} />);
  }
  return (
    <FormDialog title="Set up an authenticator app" action="Continue" onSubmit={start}>
      <p>Nothing changes until you have entered a code from the new app.</p>
      <CurrentPassword />
    </FormDialog>
  );
}

function ConfirmTotpDialog({ enrolment }: { enrolment: Reply<'startTotp'> }) {
  const confirm = async (form: Entries) => showCodes(await call('confirmTotp', { code: form.raw('code').trim() }));
  return (
    <FormDialog title="Set up an authenticator app" action="Use this app" onSubmit={confirm}>
      <TotpFields enrolment={enrolment} required />
    </FormDialog>
  );
}

function RecoveryDialog() {
  const renew = async (form: Entries) =>
    showCodes(await call('renewRecoveryCodes', { password: form.raw('password') }));
  return (
    <FormDialog title="Renew your recovery codes?" action="Renew codes" onSubmit={renew}>
      <p>The ones that you have now stop working.</p>
      <CurrentPassword />
    </FormDialog>
  );
}

function showCodes({ recovery_codes }: Reply<'confirmTotp'>): void {
  openDialog(
    <SecretDialog title="Save your recovery codes">
      <RecoveryCodes codes={recovery_codes} />
    </SecretDialog>,
  );
}
