import { withApi } from '../api.ts';
import { print, printJson, printRecord } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions): Promise<void> {
  return withApi(options, async (api) => {
    const authorities = (await api.call('showAuthorities', {})).x509.map(({ pem: _, ...authority }) => authority);
    if (options.json) return printJson(authorities);
    for (const [index, authority] of authorities.entries()) {
      if (index > 0) await print('\n');
      await printRecord(options, authority);
    }
  });
}
