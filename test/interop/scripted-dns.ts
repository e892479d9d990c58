import { mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type DnsServer, startDnsServer } from '../support/dns-server.ts';

export interface ScriptedDns extends DnsServer {
  /** The path of a program for clients' hooks: `publishTxt NAME VALUE` adds a TXT record. */
  publishTxt: string;
}

/** The program leaves its records in a folder, which is read before each answer, so nothing has to propagate. */
export async function startScriptedDns(): Promise<ScriptedDns> {
  const folder = await mkdtemp(join(tmpdir(), 'keyward-dns-'));
  const records = join(folder, 'txt');
  const publishTxt = join(folder, 'publish-txt');
  mkdirSync(records);
  await writeFile(publishTxt, `#!/bin/sh\nprintf '%s\\n' "$2" >>"${records}/\${1%.}"\n`, { mode: 0o755 });

  function loadRecords(): void {
    for (const name of readdirSync(records)) {
      dns.remove(name, 'TXT');
      const values = readFileSync(join(records, name), 'utf8').split('\n').slice(0, -1);
      for (const data of values) dns.add({ type: 'TXT', name, data });
    }
  }

  const dns = await startDnsServer({ onQuery: loadRecords });
  return {
    ...dns,
    publishTxt,
    async close() {
      await dns.close();
      await rm(folder, { recursive: true, force: true });
    },
  };
}
