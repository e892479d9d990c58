import { loadConfig } from '../config/load.ts';
import { configFile } from '../config/paths.ts';
import type { Session } from '../operations/session.ts';
import { openStore } from '../store/open.ts';
import { localOperator } from './local-operator.ts';
import type { GlobalOptions } from './options.ts';

/** Runs a command against the local database, as the operator who is logged in to this machine. */
export async function withSession(options: GlobalOptions, run: (session: Session) => Promise<void>): Promise<void> {
  const config = loadConfig(configFile(options.config, process.env), process.env);
  const store = await openStore(config);
  try {
    await run({ config, store, clock: Date.now, actor: localOperator() });
  } finally {
    await store.close();
  }
}
