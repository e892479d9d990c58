import * as v from './values.ts';

/** A profile's `cmp` table. */
export const cmpSchema = v.table({});
