import { defineConfig } from 'vite';
import { contractFacts } from './contract-facts.ts';

export default defineConfig({
  define: { CONTRACT: JSON.stringify(contractFacts) },
  build: {
    outDir: '../dist/web',
    emptyOutDir: true,
    // The Content-Security-Policy allows no data: URL.
    assetsInlineLimit: 0,
    // The first releases with light-dark().
    cssTarget: ['chrome123', 'firefox120', 'safari17.5'],
  },
});
