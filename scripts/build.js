// Builds dist/. Each lazily imported part is a chunk, so a command loads only what it uses.
// With --code, the libraries' types and the panel are left as they are.
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { build } from 'esbuild';

/** Every command loads these. As hundreds of separate files they would double the time that it takes to start. */
const BUNDLED = ['commander', 'ipaddr.js', 'kysely', 'lru-cache', 'smol-toml', 'zod'];
/** What the panel's bundle holds. */
const IN_PANEL = ['qrcode-generator', 'react', 'react-dom', 'scheduler'];

const { dependencies, optionalDependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
const libraries = readdirSync('src/library').filter((file) => !file.startsWith('lambda-'));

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
  external: Object.keys({ ...dependencies, ...optionalDependencies }).filter((name) => !BUNDLED.includes(name)),
  // Commander is CommonJS, and asks for Node's modules this way.
  banner: { js: 'const require = process.getBuiltinModule;' },
  platform: 'node',
  format: 'esm',
  target: 'node20',
  logLevel: 'warning',
  metafile: true,
});

// The folder is not emptied first, since a server or a test may be running from it.
const built = new Set(Object.keys(metafile.outputs).map((file) => resolve(file)));
for (const name of readdirSync('dist/chunks')) {
  if (!built.has(resolve('dist/chunks', name))) rmSync(join('dist/chunks', name), { force: true });
}

function licenceOf(name) {
  const folder = join('node_modules', name);
  const file = readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
  const { license, author } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  return `${name}\n\n${file ? readFileSync(join(folder, file), 'utf8') : `${license}, by ${author}\n`}`;
}
writeFileSync('dist/THIRD-PARTY.txt', [...BUNDLED, ...IN_PANEL].map(licenceOf).join('\n----\n\n'));

if (!process.argv.includes('--code')) {
  const run = (script, ...args) =>
    execFileSync(process.execPath, [join('node_modules', script), ...args], {
      stdio: 'inherit',
      env: { ...process.env, NODE_ENV: 'production' },
    });
  run('typescript/bin/tsc', '--project', 'scripts/tsconfig.library.json');
  run('vite/bin/vite.js', 'build', 'web', '--logLevel', 'warn');
}
