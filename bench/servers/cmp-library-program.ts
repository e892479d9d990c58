// The `keyward/cmp` library doing the job of OpenSSL's mock, from the mock's files: it returns one fixed certificate
// and keeps transactions in memory. So it shows what the protocol costs in Node before any CA is behind it.
import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { createCmpServer, createHttpHandler } from 'keyward/cmp';

const [port, secret = ''] = process.argv.slice(2);
const certificateIn = (file: string) => new X509Certificate(readFileSync(file)).raw;
const fixed = certificateIn('fixed.pem');

const server = createCmpServer<string>({
  signer: { certificates: [certificateIn('signer.pem')], key: createPrivateKey(readFileSync('signer.key')) },
  authenticate: {
    secret: (identity) => ({ secret, identity }),
    certificate: ({ der, serial }) => (der.equals(fixed) ? { identity: serial } : undefined),
  },
  authorize: () => true,
  ca: { issue: () => ({ kind: 'issued', certificate: fixed }) },
});

createServer(createHttpHandler(server)).listen(Number(port), '127.0.0.1');
