// A CMP server in front of a throwaway CA, which @peculiar/x509 stands in for. From a checkout:
//
//   CMP_SECRET=change-me npx tsx examples/cmp-server.ts 8829
//   openssl ecparam -name prime256v1 -genkey -out device.key
//   openssl cmp -server 127.0.0.1:8829 -cmd ir -ref device-1 -secret pass:change-me \
//     -newkey device.key -subject /CN=device-1 -certout device.pem
import 'reflect-metadata';
import { KeyObject, webcrypto } from 'node:crypto';
import { createServer } from 'node:http';
import { Name, X509CertificateGenerator } from '@peculiar/x509';
// In your own program: from 'keyward/cmp'.
import { createCmpServer, createHttpHandler } from '../src/library/cmp.ts';

const secret = process.env.CMP_SECRET;
if (!secret) throw new Error('Set CMP_SECRET to the secret that device-1 shares with this server.');

const signingAlgorithm = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const keys = await webcrypto.subtle.generateKey(signingAlgorithm, false, ['sign', 'verify']);
const ca = await X509CertificateGenerator.createSelfSigned({ name: 'CN=Example CA', keys, signingAlgorithm });

const cmp = createCmpServer<string>({
  // A real CA signs its replies with a certificate of their own, and keeps its key away from this process.
  signer: { certificates: [Buffer.from(ca.rawData)], key: KeyObject.from(keys.privateKey) },
  authenticate: { secret: (reference) => (reference === 'device-1' ? { secret, identity: reference } : undefined) },
  // A device may have a certificate in its own name, and nothing else.
  authorize: (call) => call.type === 'issue' && call.request.commonNames.join() === call.sender.identity,
  ca: {
    async issue({ request, sender }) {
      const certificate = await X509CertificateGenerator.create({
        issuer: ca.subjectName,
        subject: new Name([{ CN: [sender.identity] }]),
        publicKey: new Uint8Array(request.publicKey.spki),
        signingKey: keys.privateKey,
        signingAlgorithm,
      });
      return { kind: 'issued', certificate: Buffer.from(certificate.rawData), issueRef: certificate.serialNumber };
    },
    // Here a real CA publishes an accepted certificate, and revokes a rejected or expired one.
    confirm: ({ issueRef, status }) => console.log(`certificate ${issueRef}: ${status}`),
  },
});

setInterval(() => cmp.cleanupExpired().catch(console.error), 5000);
const port = Number(process.argv[2] ?? 8829);
createServer(createHttpHandler(cmp)).listen(port, '127.0.0.1', () => console.log(`listening on port ${port}`));
