import { send } from './https.ts';
import { freePort } from './ports.ts';

/** The setting that turns a process's metrics on, and a way to read them. */
export async function metricsListener() {
  const address = `127.0.0.1:${await freePort()}`;
  const text = async () => (await send(`http://${address}/metrics`)).text;
  return {
    env: { KEYWARD_METRICS__LISTEN: address },
    url: `http://${address}`,
    text,
    /** The first sample of this name that has all these labels. */
    async value(name: string, labels: Record<string, string> = {}): Promise<number | undefined> {
      const pairs = Object.entries(labels).map(([label, value]) => `${label}="${value}"`);
      const line = (await text())
        .split('\n')
        .find((sample) => sample.startsWith(`${name}{`) && pairs.every((pair) => sample.includes(pair)));
      return line === undefined ? undefined : Number(line.split(' ').at(-1));
    },
  };
}
