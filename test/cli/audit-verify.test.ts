import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { edit } from '../worker/rows.ts';
import { quietTrail } from '../worker/trail.ts';
import { emptyFolder } from './backup-story.ts';

test('verify exits with 1 and names the record, and takes a checkpoint as a word or from a log', async () => {
  const { ca, middle, last } = await quietTrail();
  const operator = await emptyFolder({ KEYWARD_CONFIG: ca.file });
  const audit = (...args: string[]) => operator.run(['audit', ...args]);
  const word = (await audit('checkpoint')).stdout.trim();
  writeFileSync(join(operator.folder, 'log'), ca.logs.map((line) => `${JSON.stringify(line)}\r\n`).join(''));
  expect(await audit('verify', '--checkpoint', word)).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('is intact'),
  });

  await edit(ca, (db) => db.deleteFrom('audit').where('id', '=', last.id));
  await edit(ca, (db) => db.deleteFrom('checkpoints').where('seq', '=', last.checkpoint));
  await edit(ca, (db) => db.updateTable('audit').set({ actor: 'x' }).where('id', '=', middle.id));
  const { code, stdout } = await audit('verify', '--checkpoint', 'log');
  expect(code).toBe(1);
  expect(stdout).toMatch(new RegExp(`^changed: record ${middle.id}.*\ntail cut: .*\n.*NOT intact \\(2 faults\\)`));
  expect(await audit('verify', '--checkpoint', 'absent')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('holds no checkpoint'),
  });
});
