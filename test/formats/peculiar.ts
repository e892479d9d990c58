// @peculiar/x509 will not load without a metadata polyfill, though nothing that we use stores any metadata.
const nothing = () => undefined;
Object.assign(Reflect, { getMetadata: nothing, getOwnMetadata: nothing, defineMetadata: nothing });

export const peculiar = await import('@peculiar/x509');
