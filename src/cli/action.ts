import type { Command } from 'commander';

/** For an option that may be repeated. */
export const collect = (value: string, earlier: string[] = []) => [...earlier, value];

/** A command's module exports `run`, which takes its options, with the global ones, and then its arguments. */
export function action(load: () => Promise<{ run(options: never, ...args: never[]): Promise<void> }>) {
  return async function (this: Command) {
    await Reflect.apply((await load()).run, undefined, [this.optsWithGlobals(), ...this.processedArgs]);
  };
}
