import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import packet, { type Answer, type Packet, type Question, type RecordType } from 'dns-packet';

export type DnsFault = 'NXDOMAIN' | 'SERVFAIL' | 'REFUSED' | 'silent';

export interface DnsServer {
  /** `127.0.0.1:port` */
  address: string;
  port: number;
  add(record: Answer): void;
  /** Removes the name's records and faults: all of them, or those of one type. */
  remove(name: string, type?: RecordType): void;
  /** Makes queries for the name fail: all of them, or those of one type. */
  fail(name: string, fault: DnsFault, type?: RecordType): void;
  close(): Promise<void>;
}

export interface DnsServerOptions {
  port?: number;
  /** False answers with the CNAME alone, as an authoritative server does for a target in another zone. */
  chaseCnames?: boolean;
  onQuery?: (question: Question) => void;
}

const RCODES = { SERVFAIL: 2, NXDOMAIN: 3, REFUSED: 5 };
const LARGEST_DATAGRAM = 512;
const LONGEST_CHAIN = 16;

/** Serves UDP and TCP on loopback. A name that has no records has the address 127.0.0.1. */
export async function startDnsServer(options: DnsServerOptions = {}): Promise<DnsServer> {
  const records = new Map<string, Answer[]>();
  const faults = new Map<string, { fault: DnsFault; type: RecordType | undefined }[]>();

  function answersFor(name: string, type: RecordType, depth = 0): Answer[] {
    const held = records.get(name.toLowerCase()) ?? [];
    if (held.length === 0) return type === 'A' ? [{ name, type, data: '127.0.0.1' }] : [];
    const alias = held.find((record) => record.type === 'CNAME');
    if (alias?.type !== 'CNAME' || type === 'CNAME') return held.filter((record) => record.type === type);
    if (options.chaseCnames === false || depth === LONGEST_CHAIN) return [alias];
    return [alias, ...answersFor(alias.data, type, depth + 1)];
  }

  function respond(message: Buffer): Packet | undefined {
    const { id, questions } = packet.decode(message);
    const question = questions?.[0];
    if (!question) return undefined;
    options.onQuery?.(question);
    const { fault } =
      faults.get(question.name.toLowerCase())?.find(({ type }) => !type || type === question.type) ?? {};
    if (fault === 'silent') return undefined;
    const flags = packet.AUTHORITATIVE_ANSWER | packet.RECURSION_DESIRED | packet.RECURSION_AVAILABLE;
    if (fault) return { type: 'response', id, questions, flags: flags | RCODES[fault] };
    return { type: 'response', id, questions, flags, answers: answersFor(question.name, question.type) };
  }

  const { port, close } = await listen(options.port ?? 0, respond);
  return {
    address: `127.0.0.1:${port}`,
    port,
    add(record) {
      const name = record.name.toLowerCase();
      records.set(name, [...(records.get(name) ?? []), record]);
    },
    remove(name, type) {
      drop(records, name.toLowerCase(), type);
      drop(faults, name.toLowerCase(), type);
    },
    fail(name, fault, type) {
      faults.set(name.toLowerCase(), [{ fault, type }, ...(faults.get(name.toLowerCase()) ?? [])]);
    },
    close,
  };
}

function drop<T extends { type: string | undefined }>(table: Map<string, T[]>, name: string, type?: string): void {
  const kept = table.get(name)?.filter((entry) => type !== undefined && entry.type !== type) ?? [];
  if (kept.length > 0) table.set(name, kept);
  else table.delete(name);
}

function toDatagram(response: Packet): Buffer {
  const whole = packet.encode(response);
  if (whole.length <= LARGEST_DATAGRAM) return whole;
  return packet.encode({ ...response, answers: [], flags: (response.flags ?? 0) | packet.TRUNCATED_RESPONSE });
}

async function listen(
  wantedPort: number,
  respond: (message: Buffer) => Packet | undefined,
): Promise<{ port: number; close(): Promise<void> }> {
  const udp = createSocket('udp4', (message, peer) => {
    const response = respond(message);
    if (response) udp.send(toDatagram(response), peer.port, peer.address);
  });
  const connections = new Set<Socket>();
  const tcp = createServer((socket) => {
    connections.add(socket);
    socket.on('close', () => connections.delete(socket)).on('error', () => socket.destroy());
    let pending = Buffer.alloc(0);
    socket.on('data', (chunk) => {
      pending = Buffer.concat([pending, chunk]);
      // RFC 1035 §4.2.2: each message follows its two-byte length.
      while (pending.length >= 2 && pending.length >= 2 + pending.readUInt16BE()) {
        const end = 2 + pending.readUInt16BE();
        const response = respond(pending.subarray(2, end));
        pending = pending.subarray(end);
        if (response) socket.write(packet.streamEncode(response));
      }
    });
  });

  await once(udp.bind(wantedPort, '127.0.0.1'), 'listening');
  const { port } = udp.address();
  try {
    await once(tcp.listen(port, '127.0.0.1'), 'listening');
  } catch (error) {
    udp.close();
    // A port that is free for UDP may be taken for TCP.
    if (wantedPort === 0) return listen(0, respond);
    throw error;
  }
  return {
    port,
    async close() {
      for (const socket of connections) socket.destroy();
      await Promise.all([once(udp.close(), 'close'), once(tcp.close(), 'close')]);
    },
  };
}
