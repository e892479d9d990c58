#!/usr/bin/env node
// The `keyward` executable. It runs the built chunks of main.ts with the bytecode that the build saved for them, since
// compiling is a third of what a short command costs. Node 20 has no such cache of its own.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { Script } from 'node:vm';

const CHUNKS = `${import.meta.dirname}/cli`;
const BYTECODE = `${import.meta.dirname}/bytecode/${process.version}-${process.platform}-${process.arch}`;

const requirePackage = createRequire(import.meta.filename);
const loaded = new Map<string, { script: Script; module: { exports: object } }>();

/** A saved file is the source and then its bytecode, because V8 itself compares only the source's length. */
function bytecodeOf(name: string, source: Buffer): Buffer | undefined {
  if (!existsSync(`${BYTECODE}/${name}`)) return undefined;
  const saved = readFileSync(`${BYTECODE}/${name}`);
  return source.equals(saved.subarray(0, source.length)) ? saved.subarray(source.length) : undefined;
}

function load(specifier: string): unknown {
  if (!specifier.startsWith('./')) return requirePackage(specifier);
  const name = specifier.slice(2);
  let chunk = loaded.get(name);
  if (!chunk) {
    const source = readFileSync(`${CHUNKS}/${name}`);
    const script = new Script(`(function (exports, require, module, __filename) {${source}\n})`, {
      filename: `keyward/dist/cli/${name}`,
      cachedData: bytecodeOf(name, source),
    });
    chunk = { script, module: { exports: {} } };
    loaded.set(name, chunk);
    try {
      script.runInThisContext()(chunk.module.exports, load, chunk.module, `${CHUNKS}/${name}`);
    } catch (error) {
      // As Node does, so that the next caller gets the error or the whole chunk, and never half of it.
      loaded.delete(name);
      throw error;
    }
  }
  return chunk.module.exports;
}

/** For the build, which calls it after a typical command. No command writes to the installation. */
export function saveBytecode(): void {
  mkdirSync(BYTECODE, { recursive: true });
  for (const [name, { script }] of loaded)
    writeFileSync(`${BYTECODE}/${name}`, Buffer.concat([readFileSync(`${CHUNKS}/${name}`), script.createCachedData()]));
}

load('./main.cjs');
