import type { Server } from '../workload.ts';

/** Caddy validates through the system resolver and on port 80, so every server does. */
export const DNS_PORT = 53;
export const HTTP_PORT = 80;
export const RESOLVER = `127.0.0.1:${DNS_PORT}`;

export interface AcmeServer extends Server {
  directoryUrl: string;
  /** The PEM certificate to trust for the server's own listener. */
  listenerTrust: string;
  /** The PEM root of what it issues. */
  root: string;
}
