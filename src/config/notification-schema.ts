import * as v from './values.ts';

export const notificationSchema = v.table({});
