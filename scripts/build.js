// Bundles our own modules into dist/. Each lazily imported part is a chunk, so a command loads only what it uses.
import { build } from 'esbuild';

await build({
  entryPoints: { keyward: 'src/cli/main.ts' },
  outdir: 'dist',
  chunkNames: 'chunks/[name]-[hash]',
  bundle: true,
  splitting: true,
  packages: 'external',
  platform: 'node',
  format: 'esm',
  target: 'node20',
  logLevel: 'warning',
});
