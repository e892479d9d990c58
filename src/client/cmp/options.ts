import type { SigningIdentity } from '../../formats/cmp/protection.ts';
import type { Send } from './transport.ts';

export interface SharedSecret {
  reference: string;
  secret: string | Uint8Array;
  /** By default `pbm`, PasswordBasedMac, which more servers have. */
  mac?: 'pbm' | 'pbmac1';
  /** 500. */
  iterations?: number;
}

export type CmpClientOptions = ({ url: string | URL; send?: undefined } | { send: Send; url?: undefined }) & {
  credentials: SharedSecret | SigningIdentity;
  /** Certificates in DER: roots, or the server's own. A client that signs needs at least one. */
  trustAnchors?: Buffer[];
  /**
   * The subject, in DER, of the certificate that must sign replies. Without it, the signer must be an anchor, a CA, or
   * have the key purpose cmcCA or cmcRA; otherwise any device under the same root could answer.
   */
  serverName?: Buffer;
  /** The CA's name, in DER. By default the issuer of our certificate, or else the empty name. */
  recipient?: Buffer;
  /** Sent as certProfile. */
  profile?: string;
  /** How long to go on polling. 24 hours. */
  maxWaitMs?: number;
  /** How often to send a message again when the server is unreachable or busy. 3, after 1, 2 and 4 seconds. */
  retries?: number;
  /** Hears of each wait that the server asks for. The reason is safe to print. */
  onWaiting?(waiting: { checkAfterMs: number; reason?: string }): void;
  /** Epoch milliseconds. */
  clock?: () => number;
  sleep?(ms: number, signal?: AbortSignal): Promise<void>;
};

export interface Abortable {
  signal?: AbortSignal;
}
