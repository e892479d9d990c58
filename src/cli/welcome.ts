import { relative } from 'node:path';
import type { Config } from '../config/config.ts';
import { readInput } from '../files.ts';
import { acmePaths } from '../formats/acme.ts';
import { parseName } from '../formats/names.ts';
import { fingerprint } from '../formats/x509.ts';
import { readCertificates } from '../issuer-info/authority.ts';
import { profileNamed } from '../operations/session.ts';
import { judgeName } from '../policy/rules.ts';
import type { GlobalOptions } from './options.ts';
import { print, printJson } from './output.ts';

const shellWord = (text: string) => (/^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** A name that the policy allows, so that the suggested command works as printed. */
function exampleName(config: Config): string | undefined {
  const { policy } = profileNamed(config, undefined);
  const candidates = policy.allow.map(({ text }) => text.replace('*', 'app').replace(/\/\d+$/, ''));
  const allowed = candidates.filter((name) => judgeName(parseName(name), policy).allowed);
  return allowed.find((name) => !name.endsWith('localhost')) ?? allowed[0];
}

/** What an operator needs first: where to point clients, what to trust, and what to try. */
export async function welcome(options: GlobalOptions, config: Config, serving: boolean): Promise<void> {
  const { paths, server } = config;
  const directory = `${server.url}${acmePaths.base(profileNamed(config, undefined).name)}/directory`;
  const [root] = readCertificates(readInput(paths.rootCertificate, 'the root certificate'));
  const facts = { config: paths.file, directory, root: paths.rootCertificate, fingerprint: fingerprint(root.der) };
  if (options.json) return printJson(facts);

  const file = relative('.', paths.file);
  const program = process.env.npm_command === undefined ? 'keyward' : 'npx keyward';
  const keyward = file === 'keyward.toml' ? program : `${program} --config ${shellWord(paths.file)}`;
  const name = exampleName(config);
  const issue = name === undefined ? `${keyward} --help` : `${keyward} cert issue ${name}`;
  await print(`
Keyward is ${serving ? 'running' : 'set up'}.

  ACME directory    ${directory}
  Root certificate  ${facts.root}
  Root SHA-256      ${facts.fingerprint}
  Configuration     ${facts.config}

${serving ? 'Try, in another terminal:' : `Start it with \`${keyward} serve\`. Then try, in another terminal:`}

  ${issue}

`);
}
