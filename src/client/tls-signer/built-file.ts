import { builtFile } from '../../plugins/built-file.ts';

/** By name. */
export function shippedPlugins(): Map<string, string> {
  return new Map([['pkcs11', builtFile('keyward-pkcs11.js')]]);
}
