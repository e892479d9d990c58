import type { FastifyInstance } from 'fastify';
import { toPem } from '../formats/pem.ts';
import { certificatesPem } from '../issuer-info/authority.ts';
import type { IssuerInfo } from '../issuer-info/issuer-info.ts';

const PEM = 'application/x-pem-file';

/** What relying parties fetch. All of it is signed, so it is served over plain HTTP too. */
export function servePublicMaterial(app: FastifyInstance, issuerInfo: IssuerInfo): void {
  app.get('/roots.pem', async (_, reply) => {
    const roots = (await issuerInfo.all()).filter(({ status }) => status === 'root');
    return reply.type(PEM).send(certificatesPem(roots.map(({ certificate }) => certificate)));
  });

  // nginx's ssl_crl wants one file, with a CRL for every CA in the chain.
  app.get('/crls.pem', async (_, reply) => {
    const crls = await Promise.all((await issuerInfo.all()).map(({ id }) => issuerInfo.crl(id)));
    const pem = crls.map((crl) => (crl ? toPem('X509 CRL', crl.der) : '')).join('');
    return reply.type(PEM).header('cache-control', 'no-cache').send(pem);
  });

  app.get<{ Params: { id: string } }>('/ca/:id.crt', async ({ params }, reply) => {
    const authority = await issuerInfo.byId(params.id);
    return authority ? reply.type('application/pkix-cert').send(authority.certificate.der) : reply.callNotFound();
  });

  app.get<{ Params: { id: string } }>('/ca/:id.crl', async ({ params, headers }, reply) => {
    const crl = (await issuerInfo.byId(params.id)) && (await issuerInfo.crl(params.id));
    if (!crl) return reply.callNotFound();
    const etag = `"${crl.number}"`;
    reply.headers({ etag, 'cache-control': 'no-cache' });
    return headers['if-none-match'] === etag
      ? reply.code(304).send()
      : reply.type('application/pkix-crl').send(crl.der);
  });
}
