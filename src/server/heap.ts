// V8 sizes its heap for the machine and not for the work: left alone, a busy server holds twice the memory that it needs.
import { PerformanceObserver } from 'node:perf_hooks';
import { getHeapSpaceStatistics, setFlagsFromString } from 'node:v8';

/** The young generation doubles until it is past this, and so stops at 8 MiB. Less costs CPU, and more saves little. */
const ENOUGH_YOUNG_BYTES = 6 * 2 ** 20;

export function keepHeapSmall(): void {
  // By default the old generation reaches four times what is live before it is collected.
  setFlagsFromString('--heap-growing-percent=50');

  // A running process cannot set --max-semi-space-size. It can stop the growth, and allow it again after a shrinking.
  let factor: number | undefined;
  function limitGrowth(): void {
    const young = getHeapSpaceStatistics().find(({ space_name }) => space_name === 'new_space');
    const wanted = young && young.space_used_size + young.space_available_size > ENOUGH_YOUNG_BYTES ? 1 : 2;
    if (wanted !== factor) setFlagsFromString(`--semi-space-growth-factor=${wanted}`);
    factor = wanted;
  }
  new PerformanceObserver(limitGrowth).observe({ type: 'gc' });
}
