import { withApi } from '../api.ts';
import { print, printRecord } from '../output.ts';
import type { RemoteOptions } from '../remote-options.ts';

export function run(options: RemoteOptions & { pem?: boolean }, serial: string): Promise<void> {
  return withApi(options, async (api) => {
    const { pem, history, ...fields } = await api.call('showCertificate', { id: serial });
    if (options.pem && !options.json) await print(pem);
    else await printRecord(options, options.json ? { ...fields, pem, history } : fields);
  });
}
