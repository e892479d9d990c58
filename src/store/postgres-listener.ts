import pg from 'pg';
import type { Channel, Listener } from './signals.ts';
import type { Sql } from './store.ts';

const RECONNECT_DELAY_MS = 500;

export function notification(channel: Channel, key: string): Sql {
  return { name: 'notify', text: 'select pg_notify($1, $2)', values: [`keyward_${channel}`, key] };
}

/** Holds a connection that listens on the channel, and makes a new one whenever it breaks. Returns how to stop. */
export function listenForSignals(
  connection: pg.ClientConfig,
  channel: Channel,
  listener: Listener,
): () => Promise<void> {
  let client: pg.Client;
  let retry: NodeJS.Timeout | undefined;
  let stopped = false;

  function connect(): void {
    const current = new pg.Client(connection);
    let lost = false;
    const onLoss = () => {
      if (lost || stopped) return;
      lost = true;
      current.end().catch(() => {});
      retry = setTimeout(connect, RECONNECT_DELAY_MS);
    };
    client = current.on('error', onLoss).on('end', onLoss);
    current.on('notification', ({ payload }) => listener(payload));
    current
      .connect()
      .then(() => current.query(`listen keyward_${channel}`))
      // Whatever was sent while we were not listening is gone, so everyone looks again.
      .then(() => listener(), onLoss);
  }

  connect();
  return async () => {
    stopped = true;
    clearTimeout(retry);
    await client.end();
  };
}
