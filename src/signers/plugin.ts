import { join } from 'node:path';
import { algorithmsFor } from '../formats/signature.ts';
import { quote } from '../formats/text.ts';
import { findPlugin } from '../plugins/discovery.ts';
import { environmentFor, splitPassEnv } from '../plugins/environment.ts';
import { startPlugin } from '../plugins/host.ts';
import { digestOf, hashOf } from './digest.ts';
import { invalidUri } from './errors.ts';
import type { Connection, OutsideKey } from './outside.ts';
import { guardPin } from './refused-pins.ts';
import { percentDecode, readAttributes, splitOnce } from './uri.ts';

/** `location` is what follows `plugin:`. */
export function pluginKey(location: string, home: string): OutsideKey {
  const [encodedName, query] = splitOnce(location, '?');
  const name = percentDecode(encodedName).toString();
  if (name === '') throw invalidUri('plugin: needs a name or a path');
  const attributes = [...readAttributes(query, '&')].map(([key, value]) => [key, value.toString()] as const);
  const { params, passEnv } = splitPassEnv(Object.fromEntries(attributes));

  async function connect(): Promise<Connection> {
    const { path } = await findPlugin(name, { folder: join(home, 'plugins'), base: home });
    const { logIn, noteRefusal } = guardPin([path, params, environmentFor(params, passEnv).env]);
    const plugin = await logIn(() => startPlugin(path, { params, passEnv, cwd: home }));
    return {
      publicKey: plugin.publicKey,
      // The protocol has no way to ask.
      algorithms: algorithmsFor(plugin.publicKey.type),
      isLost: plugin.hasEnded,
      sign: (algorithm, data) =>
        plugin
          .sign({ digest: digestOf(algorithm, data), hash: hashOf(algorithm), pss: algorithm.startsWith('rsa-pss') })
          .catch(noteRefusal),
      close: plugin.close,
    };
  }

  return { name: `the plugin ${quote(name)}`, connect };
}
