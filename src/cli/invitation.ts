import type { Reply } from '../admin/contract/index.ts';
import type { GlobalOptions } from './options.ts';
import { print, printJson, printRecord } from './output.ts';

export async function printInvitation(options: GlobalOptions, invitation: Reply<'createOperator'>): Promise<void> {
  if (options.json) return printJson(invitation);
  const { name, role, sso, certificate, set_up_url, set_up_expires_at } = invitation;
  await printRecord(options, {
    name,
    role,
    sso,
    certificate,
    set_up_link: set_up_url,
    link_expires: set_up_expires_at,
  });
  if (set_up_url)
    await print('\nWhoever opens the link chooses the password. It works once, and is not shown again.\n');
}
