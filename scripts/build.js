// Bundles our own modules into dist/. Each lazily imported part is a chunk, so a command loads only what it uses.
import { execFileSync } from 'node:child_process';
import { readdirSync, rmSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { build } from 'esbuild';

const libraries = readdirSync('src/library').filter((file) => file.endsWith('.ts'));

const { metafile } = await build({
  entryPoints: {
    keyward: 'src/cli/main.ts',
    'keyward-pkcs11': 'src/client/pkcs11-plugin/main.ts',
    'tls-signer-thread': 'src/client/tls-signer/thread.ts',
    ...Object.fromEntries(libraries.map((file) => [`library/${basename(file, '.ts')}`, `src/library/${file}`])),
  },
  outdir: 'dist',
  chunkNames: 'chunks/[name]-[hash]',
  bundle: true,
  splitting: true,
  packages: 'external',
  platform: 'node',
  format: 'esm',
  target: 'node20',
  logLevel: 'warning',
  metafile: true,
});

// dist/ is not emptied first, since a server or a test may be running from it.
const built = new Set(Object.keys(metafile.outputs).map((file) => resolve(file)));
for (const entry of readdirSync('dist', { recursive: true, withFileTypes: true })) {
  const file = resolve(entry.parentPath, entry.name);
  if (entry.isFile() && !built.has(file)) rmSync(file, { force: true });
}

const tsc = join('node_modules', 'typescript', 'bin', 'tsc');
execFileSync(process.execPath, [tsc, '--project', 'scripts/tsconfig.library.json'], { stdio: 'inherit' });
