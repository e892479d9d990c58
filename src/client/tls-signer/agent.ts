import type { RequestOptions } from 'node:https';
import { ClientAgent, type OnConnection } from '../agent.ts';
import type { PluginIdentity } from './identity.ts';

/** Presents one identity, and fails with the plugin's own error. */
export class SignerAgent extends ClientAgent {
  readonly #identity: PluginIdentity;

  constructor(identity: PluginIdentity) {
    super(identity.context);
    this.#identity = identity;
  }

  override createConnection(options: RequestOptions, done?: OnConnection) {
    // A resumed session needs no signature, and would otherwise go on working after the signer has ended.
    const failure = this.#identity.failure();
    if (failure) return void process.nextTick(() => done && Reflect.apply(done, undefined, [failure]));
    const socket = super.createConnection(options, done);
    if (!socket) return socket;
    // Every way in which a handshake fails passes through here, before any listener hears of it.
    const destroy = socket.destroy.bind(socket);
    socket.destroy = (error) => destroy(error && (this.#identity.failure() ?? error));
    socket.once('secureConnect', () => {
      socket.destroy = destroy;
    });
    return socket;
  }
}
