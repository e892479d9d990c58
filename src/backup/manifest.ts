import * as z from 'zod';

export const MANIFEST = 'backup.json';
export const CONFIG = 'keyward.toml';

export const manifestSchema = z.object({
  format: z.literal(1, 'it is from a later release'),
  created: z.int(),
  not_included: z.array(z.string()),
});
export type Manifest = z.infer<typeof manifestSchema>;
