import { intermediatesOf } from '../../ca/change.ts';
import { rotateIssuer } from '../../ca/rotate.ts';
import { KeywardError } from '../../errors.ts';
import { authorityId } from '../../issuer-info/authority.ts';
import { print, printJson } from '../output.ts';
import { withSession } from '../session.ts';
import { type KeyOptions, keyChoices } from './ca-options.ts';

export function run(options: KeyOptions, issuer: string): Promise<void> {
  return withSession(options, async (session) => {
    if (intermediatesOf(session, issuer).length > 0) {
      throw new KeywardError(
        'ca_exists',
        `"${issuer}" already has an intermediate; use \`keyward ca rotate\` to replace it`,
      );
    }
    const id = authorityId(await rotateIssuer(session, issuer, keyChoices(options)));
    if (options.json) await printJson({ id });
    else await print(`The intermediate ${id} will sign for "${issuer}". Send the server SIGHUP, workers first.\n`);
  });
}
