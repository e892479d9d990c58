import { spawnSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';

function check(root: string) {
  return spawnSync(process.execPath, ['--import', 'tsx', 'scripts/check-imports.ts', root], { encoding: 'utf8' });
}

const from = (name: string) => `import { x } from '${name}';`;

const violations = [
  ['an import that points up', 'store/up.ts', from('../worker/a.ts'), 'imports worker/a.ts'],
  ['a type that points up', 'store/type.ts', "import type {\n  A,\n} from '../cli/a.ts';", 'imports cli/a.ts'],
  ['a re-export that points up', 'formats/again.ts', "export * from '../policy/a.ts';", 'imports policy/a.ts'],
  ['a lazy import that points up', 'config/lazy.ts', "await import('../server/a.ts');", 'imports server/a.ts'],
  ['an import from outside the sources', 'cli/out.ts', from('../../test/a.ts'), 'imports ../test/a.ts'],
  ['a folder that is in no layer', 'misc/a.ts', '', 'misc is in no layer'],
  ['a front that imports another', 'cmp/a.ts', from('../acme/a.ts'), 'cmp/a.ts -> acme/a.ts'],
  ['a front that imports the worker', 'ssh/a.ts', from('../worker/a.ts'), 'ssh/a.ts -> worker/a.ts'],
  ['a front that imports an issuer', 'ssh/b.ts', from('../issuers/a.ts'), 'ssh/b.ts -> issuers/a.ts'],
  ['a front that imports the CA', 'ssh/c.ts', from('../ca/a.ts'), 'ssh/c.ts -> ca/a.ts'],
  ['a front that reaches a signer', 'admin/a.ts', from('../client/a.ts'), 'client/a.ts -> signers/a.ts'],
  ['a worker that imports a front', 'worker/front.ts', from('../acme/a.ts'), 'imports the front'],
  ['an operation that imports a signer', 'operations/a.ts', from('../signers/a.ts'), 'imports signers/a.ts'],
  ['a command that reaches a signer', 'cli/commands/cert-x.ts', from('../../server/a.ts'), 'may not reach a signer'],
  ['a client that imports the store', 'client/b.ts', from('../store/a.ts'), 'may not import store/a.ts'],
  ['an AWS client outside aws/', 'signers/kms.ts', from('@aws-sdk/client-kms'), 'only aws/'],
  ['files in formats/', 'formats/io.ts', "import 'node:fs';", 'may do I/O'],
  ['sockets in policy/', 'policy/io.ts', "import { isIP, connect } from 'node:net';", 'may do I/O'],
] as const;

const allowed = {
  'aws/a.ts': from('@aws-sdk/client-kms'),
  'client/a.ts': from('../signers/a.ts'),
  'server/a.ts': from('../signers/a.ts'),
  'formats/ip.ts': "import { isIP } from 'node:net';",
  'cli/commands/ca-rotate.ts': from('../../signers/a.ts'),
  'cli/commands/remote.ts': from('../../client/a.ts'),
  'cli/program.ts': "import('./commands/ca-rotate.ts');",
};

const root = mkdtempSync(join(tmpdir(), 'keyward-imports-'));
let result: ReturnType<typeof check>;
const about = (file: string) => result.stderr.split('\n').filter((line) => line.startsWith(`${file}: `));

beforeAll(() => {
  for (const [file, text] of [...Object.entries(allowed), ...violations.map((row) => [row[1], row[2]] as const)]) {
    mkdirSync(dirname(join(root, file)), { recursive: true });
    writeFileSync(join(root, file), text);
  }
  result = check(root);
});
afterAll(() => rmSync(root, { recursive: true }));

test('the sources keep the import rules', () => {
  expect(check('src')).toMatchObject({ status: 0, stderr: '' });
});

test.each(violations)('the check catches %s', (_, file, __, message) => {
  expect(result.status).toBe(1);
  expect(about(file)).toEqual([expect.stringContaining(message)]);
});

test('the check lets the stated exceptions pass', () => {
  expect(Object.keys(allowed).flatMap(about)).toEqual([]);
});
