// undici 7 is the one major version that takes the request handlers of the fetch in both Node 20 and Node 26.
import { Agent, buildConnector } from 'undici';
import type { PluginIdentity } from './identity.ts';

/** Presents one identity, and fails with the plugin's own error. */
export function signerDispatcher({ context, failure }: PluginIdentity): Agent {
  const connect = buildConnector({ secureContext: context, rejectUnauthorized: true });
  return new Agent({
    connect(options, done) {
      const refusal = failure();
      if (refusal) return done(refusal, null);
      connect(options, (error, socket) => (error ? done(failure() ?? error, null) : done(null, socket)));
    },
  });
}
