import { Agent, type RequestOptions } from 'node:https';
import { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { SecureContext } from 'node:tls';

export type OnConnection = (error: Error | null, socket: Duplex) => void;

export class ClientAgent extends Agent {
  constructor(secureContext: SecureContext) {
    // The check of the server is asked for outright, so that NODE_TLS_REJECT_UNAUTHORIZED cannot turn it off.
    super({ keepAlive: true, timeout: 4000, rejectUnauthorized: true, secureContext });
  }

  override createConnection(options: RequestOptions, done?: OnConnection) {
    const socket = super.createConnection(options, done);
    // Node 20 ignores `noDelay` for TLS, and a first request would wait for the handshake's delayed ACK.
    if (socket instanceof Socket) socket.setNoDelay(true);
    return socket;
  }
}
