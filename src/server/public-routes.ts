import { hash } from 'node:crypto';
import type { FastifyInstance } from 'fastify';
import { toPem } from '../formats/pem.ts';
import { certificatesPem } from '../issuer-info/authority.ts';
import type { Authority, IssuerInfo } from '../issuer-info/issuer-info.ts';
import type { OutsideInfo } from '../issuer-info/outside.ts';
import { findRelayToken } from '../store/relay.ts';
import type { Reader } from '../store/store.ts';

const PEM = 'application/x-pem-file';

/** What relying parties fetch. All of it is signed or public, so it is served over plain HTTP too. */
export function servePublicMaterial(
  app: FastifyInstance,
  db: Reader,
  issuerInfo: IssuerInfo,
  outside: OutsideInfo,
): void {
  async function crlOf(authority: Authority | undefined): Promise<{ der: Buffer; version: string } | undefined> {
    if (authority?.status === 'outside') {
      const der = await outside.crl(authority);
      // The signature is at the end, and differs whenever anything else does.
      return der && { der, version: hash('sha256', der.subarray(-64)) };
    }
    const crl = authority && (await issuerInfo.crl(authority.id));
    return crl && { der: crl.der, version: String(crl.number) };
  }

  app.get('/roots.pem', async (_, reply) => reply.type(PEM).send(certificatesPem(await issuerInfo.roots())));

  // nginx's ssl_crl wants one file, with a CRL for every CA in the chain.
  app.get('/crls.pem', async (_, reply) => {
    const crls = await Promise.all((await issuerInfo.all()).filter(({ status }) => status !== 'ended').map(crlOf));
    const pem = crls.map((crl) => (crl ? toPem('X509 CRL', crl.der) : '')).join('');
    return reply.type(PEM).header('cache-control', 'no-cache').send(pem);
  });

  app.get<{ Params: { id: string } }>('/ca/:id.crt', async ({ params }, reply) => {
    const authority = await issuerInfo.byId(params.id);
    return authority ? reply.type('application/pkix-cert').send(authority.certificate.der) : reply.callNotFound();
  });

  app.get<{ Params: { id: string } }>('/ca/:id.crl', async ({ params, headers }, reply) => {
    const crl = await crlOf(await issuerInfo.byId(params.id));
    if (!crl) return reply.callNotFound();
    const etag = `"${crl.version}"`;
    reply.headers({ etag, 'cache-control': 'no-cache' });
    return headers['if-none-match'] === etag
      ? reply.code(304).send()
      : reply.type('application/pkix-crl').send(crl.der);
  });

  // A relay's answers to its upstream CA (RFC 8555 §8.3).
  app.get<{ Params: { '*': string } }>('/.well-known/acme-challenge/*', async ({ params: { '*': token } }, reply) => {
    const row = /^[\w-]+$/.test(token) ? await findRelayToken(db, { token }) : undefined;
    return row ? reply.type('application/octet-stream').send(row.answer) : reply.callNotFound();
  });
}
