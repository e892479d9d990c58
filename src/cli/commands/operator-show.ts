import { withApi } from '../api.ts';
import { print, printJson, printRecord } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions, operator: string): Promise<void> {
  return withApi(options, async (api) => {
    const shown = await api.call('showOperator', { operator });
    if (options.json) return printJson(shown);
    const { sessions, tokens, ...fields } = shown;
    await printRecord(options, fields);
    const passes = [
      ...sessions.map(({ id, current: _, ...rest }) => ({ session: id, ...rest })),
      ...tokens.map(({ id, operator: _, ...rest }) => ({ token: id, ...rest })),
    ];
    for (const pass of passes) {
      await print('\n');
      await printRecord(options, pass);
    }
  });
}
