import { z } from 'zod';
import { KeywardError } from '../../errors.ts';
import { parseJson } from '../../formats/json.ts';
import { quote } from '../../formats/text.ts';
import { printRecord } from '../output.ts';
import { type RemoteOptions, withTransport } from '../remote-options.ts';

const caller = z.object({ identity: z.string(), method: z.string() });
const refusal = z.object({ error_msg: z.string() });

export function run(options: RemoteOptions, name = options.remote): Promise<void> {
  return withTransport({ ...options, remote: name, takesToken: true }, async (transport, { url }) => {
    const { status, headers, body } = await transport.send('/ssh/whoami');
    const read = <T>(schema: z.ZodType<T>) => parseJson(schema, body.toString(), `the ${status} answer of ${url}`);
    if (status === 200) return printRecord(options, { url, ...read(caller) });
    if (status === 401 && headers['content-type']?.includes('json')) {
      const message = `${url} does not know you: ${quote(read(refusal).error_msg)}; check how the remote authenticates`;
      throw new KeywardError('remote_unauthenticated', message);
    }
    const message = `${url} answered ${status} for /ssh/whoami; check the URL, and that the server has the ssh role`;
    throw new KeywardError('remote_refused', message);
  });
}
