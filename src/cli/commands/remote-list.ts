import { Readable } from 'node:stream';
import { authenticationOf } from '../../client/remotes.ts';
import { printList } from '../output.ts';
import { clientRemotes, serverRemotes } from '../remote-choice.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions): Promise<void> {
  const rows = [...clientRemotes(options), ...serverRemotes(options)]
    .filter((remote, _, all) => all.find(({ name }) => name === remote.name) === remote)
    .map(({ name, file, settings }) => ({
      name,
      url: settings.url,
      authentication: authenticationOf(settings, file, file).kind,
      file,
    }));
  return printList<(typeof rows)[number]>(options, Readable.from(rows.length > 0 ? [rows] : []), {
    empty: 'There are no remotes. Add one with `keyward remote add`.',
    columns: {
      NAME: (row) => row.name,
      URL: (row) => row.url,
      AUTHENTICATION: (row) => row.authentication,
      FILE: (row) => row.file,
    },
  });
}
