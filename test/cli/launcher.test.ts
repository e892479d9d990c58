// The executable, in a copy of the build that each test may damage.
import { execFileSync } from 'node:child_process';
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';

const node = (...args: string[]) => execFileSync(process.execPath, args, { encoding: 'utf8', stdio: 'pipe', env: {} });

function copyOfBuild() {
  const dist = mkdtempSync(join(tmpdir(), 'keyward-launcher-'));
  onTestFinished(() => rmSync(dist, { recursive: true }));
  for (const entry of ['keyward.cjs', 'cli/main.cjs', 'bytecode'])
    cpSync(join('dist', entry), join(dist, entry), { recursive: true });
  const [forThisNode = ''] = readdirSync(join(dist, 'bytecode'));
  return {
    command: join(dist, 'keyward.cjs'),
    source: join(dist, 'cli/main.cjs'),
    saved: join(dist, 'bytecode', forThisNode, 'main.cjs'),
  };
}

function reword(file: string): void {
  writeFileSync(file, readFileSync(file, 'latin1').replace('A private certificate', 'A PRIVATE certificate'), 'latin1');
}

test('it runs the saved bytecode', () => {
  const { command, source, saved } = copyOfBuild();
  // The source and its saved copy change alike, so the old words are left only in the bytecode.
  for (const file of [source, saved]) reword(file);
  expect(node(command, '--help')).toContain('A private certificate');
});

test('it runs the source once that is changed, even to one of the same length', () => {
  const { command, source } = copyOfBuild();
  reword(source);
  expect(node(command, '--help')).toContain('A PRIVATE certificate');
});

test.each([
  ['is missing', (saved: string) => rmSync(saved)],
  ['is cut short', (saved: string) => writeFileSync(saved, readFileSync(saved).subarray(0, -1000))],
])('it runs the source if the bytecode %s', (_, damage) => {
  const { command, saved } = copyOfBuild();
  damage(saved);
  expect(node(command, '--help')).toContain('A private certificate');
});

test('a chunk that failed to load is loaded anew the next time', () => {
  const { command, source } = copyOfBuild();
  writeFileSync(join(dirname(source), 'late.cjs'), "exports.answer = require('./absent.cjs').answer;");
  writeFileSync(
    source,
    `const attempt = () => { try { return require('./late.cjs').answer; } catch (error) { return error.code; } };
     console.log(attempt(), attempt());
     require('node:fs').writeFileSync(__filename.replace(/main.cjs$/, 'absent.cjs'), 'exports.answer = 42;');
     console.log(attempt());`,
  );
  expect(node(command)).toBe('ENOENT ENOENT\n42\n');
});

test('every package that a chunk asks for can be loaded by require', () => {
  const code = readdirSync('dist/cli').map((name) => readFileSync(join('dist/cli', name), 'utf8'));
  const names = new Set(code.join().match(/(?<=\brequire\(")[^."][^"]*/g));
  expect([...names]).toContain('jose');
  expect(node('--eval', `${JSON.stringify([...names])}.forEach((name) => require(name))`)).toBe('');
});
