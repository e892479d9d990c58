// A row that grants something carries a MAC over what it grants. The acme, cmp and ssh roles can write rows but
// cannot read these keys, so a row that they make, edit or copy grants nothing.
import { createHmac, createSecretKey, type KeyObject, randomBytes, timingSafeEqual } from 'node:crypto';
import { join } from 'node:path';
import type { Paths } from '../config/paths.ts';
import { KeywardError } from '../errors.ts';
import { createOnce, readSecret, SECRET } from '../files.ts';
import type { AuthorizationRow, RequestRow } from '../store/schema.ts';

/** Only the worker reads the first. Whoever acts for operators reads the second. */
const holders = ['worker', 'operator'] as const;
type Holder = (typeof holders)[number];

export interface SealKey<H extends Holder> {
  holder: H;
  secret: KeyObject;
}

/** What a seal vouches for. The first field names the kind, so one kind of seal never passes for another. */
interface Statement<H extends Holder> {
  holder: H;
  fields: (string | number | null)[];
}

export const statements = {
  validation: (
    profile: string,
    row: Pick<AuthorizationRow, 'id' | 'accountId' | 'name' | 'challenge' | 'thumbprint' | 'expiresAt'>,
  ): Statement<'worker'> => ({
    holder: 'worker',
    fields: ['validation', profile, row.id, row.accountId, row.name, row.challenge, row.thumbprint, row.expiresAt],
  }),

  operatorRequest: (row: Pick<RequestRow, 'id' | 'profile' | 'evidence' | 'expiresAt'>): Statement<'operator'> => ({
    holder: 'operator',
    fields: ['request', row.id, row.profile, row.evidence, row.expiresAt],
  }),
};

export function seal<H extends Holder>(key: SealKey<H>, statement: Statement<NoInfer<H>>): string {
  return createHmac('sha256', key.secret).update(JSON.stringify(statement.fields)).digest('base64url');
}

export function isSealed<H extends Holder>(key: SealKey<H>, statement: Statement<NoInfer<H>>, found: string | null) {
  const [expected, actual] = [Buffer.from(seal(key, statement)), Buffer.from(found ?? '')];
  return expected.length === actual.length && timingSafeEqual(expected, actual);
}

const fileOf = (paths: Paths, holder: Holder) => join(paths.sealKeys, `${holder}.key`);

export function createSealKeys(paths: Paths): void {
  for (const holder of holders) createOnce(fileOf(paths, holder), SECRET, () => `${randomBytes(32).toString('hex')}\n`);
}

export function readSealKey<H extends Holder>(paths: Paths, holder: H): SealKey<H> {
  const file = fileOf(paths, holder);
  const hex = readSecret(file, `the ${holder} seal key`);
  if (!/^[0-9a-f]{64}$/i.test(hex)) {
    throw new KeywardError('seal_key_invalid', `${file} does not hold 64 hex digits; restore it from a backup`);
  }
  return { holder, secret: createSecretKey(hex, 'hex') };
}
