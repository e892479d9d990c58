import { configFile } from '../../config/paths.ts';
import { initialize } from '../../server/init.ts';
import type { GlobalOptions } from '../options.ts';
import { welcome } from '../welcome.ts';

export async function run(options: GlobalOptions & { url?: string; allow?: string[]; key?: string }): Promise<void> {
  const config = await initialize(configFile(options.config, process.env), process.env, options);
  await welcome(options, config, false);
}
