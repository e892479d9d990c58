import { existsSync, mkdirSync, readdirSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { runPeer } from './peers.ts';

export const SOFTHSM_MODULE = '/usr/lib/softhsm/libsofthsm2.so';
export const TOKEN_PIN = '48151623';

export interface SoftToken {
  pinFile: string;
  /** The URI of the key with this label, which need not exist. */
  uri(object: string): string;
  /** Runs pkcs11-tool, logged in to this token. */
  tool(...args: string[]): Promise<string>;
  remove(): void;
  insert(): void;
}

export interface SoftHsm {
  /** A process reads this when it initializes the library. */
  env: { SOFTHSM2_CONF: string };
  addToken(label: string): Promise<SoftToken>;
}

/** A SoftHSM whose tokens are all in `folder`. */
export function createSoftHsm(folder: string): SoftHsm {
  if (!existsSync(SOFTHSM_MODULE)) throw new Error('SoftHSM is not installed. Run: scripts/install-peers.sh');
  const tokens = join(folder, 'tokens');
  const env = { SOFTHSM2_CONF: join(folder, 'softhsm2.conf') };
  mkdirSync(tokens, { recursive: true });
  writeFileSync(env.SOFTHSM2_CONF, `directories.tokendir = ${tokens}\nlog.level = ERROR\n`);

  async function addToken(label: string): Promise<SoftToken> {
    const before = readdirSync(tokens);
    const pins = ['--pin', TOKEN_PIN, '--so-pin', '00000000'];
    await runPeer('softhsm2-util', ['--init-token', '--free', '--label', label, ...pins], { env });
    const [name = ''] = readdirSync(tokens).filter((entry) => !before.includes(entry));
    const pinFile = join(folder, `${name}.pin`);
    writeFileSync(pinFile, `${TOKEN_PIN}\n`);
    const query = `module-path=${SOFTHSM_MODULE}&pin-source=file:${encodeURI(pinFile)}`;
    const login = ['--module', SOFTHSM_MODULE, '--token-label', label, '--login', '--pin', TOKEN_PIN];
    return {
      pinFile,
      uri: (object) => `pkcs11:token=${encodeURIComponent(label)};object=${encodeURIComponent(object)}?${query}`,
      tool: async (...args) => (await runPeer('pkcs11-tool', [...login, ...args], { env })).stdout,
      remove: () => renameSync(join(tokens, name), join(folder, name)),
      insert: () => renameSync(join(folder, name), join(tokens, name)),
    };
  }

  return { env, addToken };
}
