import type { Clock } from './formats/duration.ts';
import type { Store } from './store/store.ts';
import type { Log } from './telemetry/log.ts';
import type { Metrics } from './telemetry/metrics.ts';

/** What a serving process has from start to stop. Everything built from the configuration is replaced on reload. */
export interface Runtime {
  store: Store;
  clock: Clock;
  log: Log;
  metrics: Metrics;
}
