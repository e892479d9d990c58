// What the clients were told, and everything that Keyward said. Nothing here is read from the database.

export const protocols = ['acme', 'cmp', 'ssh'] as const;

export interface Receipt {
  protocol: (typeof protocols)[number];
  serial: string;
  der: Buffer;
}

export function createJournal() {
  const counts = new Map<string, number>();
  const received: Receipt[] = [];
  const revoked: Receipt[] = [];
  /** Answers that no client should get, and processes that ended by themselves. */
  const improper: string[] = [];
  const said: Record<'logs' | 'commands' | 'replies' | 'metrics', string[]> = {
    logs: [],
    commands: [],
    replies: [],
    metrics: [],
  };
  const total = (what: string) => counts.get(what) ?? 0;
  const count = (what: string) => void counts.set(what, total(what) + 1);

  function summary(): string {
    const byProtocol = protocols.map((protocol) => {
      const among = (receipts: Receipt[]) => receipts.filter((each) => each.protocol === protocol).length;
      return `${protocol}: ${among(received)} received, ${among(revoked)} revoked`;
    });
    return [...byProtocol, ...[...counts].map(([what, times]) => `${what}: ${times}`).sort()].join('\n');
  }

  return { received, revoked, improper, said, count, total, summary };
}

export type Journal = ReturnType<typeof createJournal>;
