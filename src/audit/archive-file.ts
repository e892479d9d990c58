// An archive is JSON Lines: each line is one checkpoint, with the records that it lists.
import { createReadStream } from 'node:fs';
import { createInterface } from 'node:readline';
import * as z from 'zod';
import { KeywardError, messageOf } from '../errors.ts';
import { parseJson } from '../formats/json.ts';

const recordSchema = z.object({
  id: z.string(),
  at: z.number(),
  event: z.string(),
  actor: z.string(),
  profile: z.string().nullable(),
  serial: z.string().nullable(),
  detail: z.string(),
});

const segmentSchema = z.object({
  /** The hash of the checkpoint before it. */
  previous: z.string(),
  checkpoint: z.object({ seq: z.int(), at: z.number(), entries: z.string(), hash: z.string(), signature: z.string() }),
  records: z.array(recordSchema),
});

export type Segment = z.infer<typeof segmentSchema>;

export const formatSegment = (segment: Segment) => `${JSON.stringify(segmentSchema.parse(segment))}\n`;

export async function* readArchive(file: string): AsyncGenerator<Segment> {
  let line = 0;
  try {
    for await (const text of createInterface({ input: createReadStream(file), crlfDelay: Number.POSITIVE_INFINITY })) {
      line++;
      if (text.trim() !== '') yield parseJson(segmentSchema, text.trim(), `line ${line}`);
    }
  } catch (error) {
    throw new KeywardError('archive_invalid', `cannot read the archive ${file}: ${messageOf(error)}`);
  }
}
