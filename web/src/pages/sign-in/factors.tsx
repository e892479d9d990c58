// The parts of choosing a password and enrolling an authenticator, for set-up and for changing them later.
import type { Reply } from '../../api/types.ts';
import { CodeBlock } from '../../ui/copy.tsx';
import { TextField } from '../../ui/fields.tsx';
import type { Entries } from '../../ui/form.tsx';
import { QrCode } from '../../ui/qr-code.tsx';

export function NewPasswordFields() {
  const least = CONTRACT.minPasswordLength;
  const shared = { type: 'password', autoComplete: 'new-password', required: true };
  return (
    <>
      <TextField label="New password" name="new" hint={`At least ${least} characters.`} minLength={least} {...shared} />
      <TextField label="Repeat it" name="repeated" {...shared} />
    </>
  );
}

export function newPasswordIn(form: Entries): string {
  if (form.raw('new') !== form.raw('repeated')) throw new Error('the two passwords differ; type them again');
  return form.raw('new');
}

export function TotpFields({ enrolment, required }: { enrolment: Reply<'startTotp'>; required: boolean }) {
  return (
    <>
      <p>
        Scan this with an authenticator app, or <a href={enrolment.uri}>open it in one</a>. Then enter the code that it
        shows.
      </p>
      <QrCode text={enrolment.uri} label="QR code for an authenticator app" />
      <CodeBlock label="Or type in this key" text={enrolment.secret} />
      <TextField
        label="Code"
        hint={required ? undefined : 'Leave it empty to sign in with a password alone.'}
        name="code"
        inputMode="numeric"
        autoComplete="one-time-code"
        required={required}
      />
    </>
  );
}

export function RecoveryCodes({ codes }: { codes: string[] }) {
  return (
    <>
      <p>If you lose your authenticator, each of these signs you in once. Keep them apart from your password.</p>
      <CodeBlock label="Recovery codes" text={codes.join('\n')} />
    </>
  );
}
