import * as v from './values.ts';

export const adminSchema = v.table({
  listen: v.address.prefault('127.0.0.1:8444').describe('Where the admin role serves HTTPS.'),
});
