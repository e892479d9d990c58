import { homedir } from 'node:os';
import { dirname, isAbsolute, join, resolve } from 'node:path';

/** Where a client's files live. `option` is the value of `--client-config`. */
export function clientPaths(option?: string) {
  const { KEYWARD_CLIENT_CONFIG, XDG_CONFIG_HOME = '' } = process.env;
  // The XDG Base Directory Specification says to ignore a relative path.
  const usual = () => join(isAbsolute(XDG_CONFIG_HOME) ? XDG_CONFIG_HOME : join(homedir(), '.config'), 'keyward');
  const file = resolve(option ?? (KEYWARD_CLIENT_CONFIG || join(usual(), 'client.toml')));
  const home = dirname(file);
  return { file, home, plugins: join(home, 'plugins'), roots: join(home, 'roots') };
}
