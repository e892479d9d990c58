// `KEYWARD_SSH__…` variables. They read as they do for the server, but without loading the rest of its schema.
import { parse, type TomlValue } from 'smol-toml';
import { z } from 'zod';
import type { Environment } from '../config/environment.ts';
import { sshSchema } from '../config/ssh-schema.ts';
import { invalidSetting } from './ini.ts';
import type { Assignment } from './translation.ts';

const PREFIX = 'KEYWARD_SSH__';

export function readVariables(environment: Environment): Assignment[] {
  return Object.entries(environment).flatMap(([source, text]) => {
    if (text === undefined || !source.startsWith(PREFIX)) return [];
    const path = source.slice(PREFIX.length).toLowerCase().split('__');
    const setting = path.reduce<unknown>(childOf, sshSchema);
    if (!setting || setting instanceof z.ZodObject || setting instanceof z.ZodRecord) {
      throw invalidSetting(
        { source },
        `there is no setting ssh.${path.join('.')}; see docs/ssh-policy.md for the keys`,
      );
    }
    return { key: path.join('.'), value: read(text, setting), source };
  });
}

function childOf(parent: unknown, key: string): unknown {
  if (parent instanceof z.ZodRecord) return parent.valueType;
  if (!(parent instanceof z.ZodObject) || !Object.hasOwn(parent.shape, key)) return undefined;
  const child: unknown = parent.shape[key];
  const isWrapped = child instanceof z.ZodDefault || child instanceof z.ZodPrefault || child instanceof z.ZodOptional;
  return isWrapped ? child.unwrap() : child;
}

/** What does not read as its type stays text, for the schema to refuse with the usual advice. */
function read(text: string, setting: unknown): TomlValue {
  const isList = setting instanceof z.ZodArray;
  if (isList && !/^\s*\[/.test(text)) return text.split(',').flatMap((item) => item.trim() || []);
  if (!isList && !(setting instanceof z.ZodBoolean || setting instanceof z.ZodNumber)) return text;
  try {
    return parse(`value = ${isList ? text : text.toLowerCase()}`).value ?? text;
  } catch {
    return text;
  }
}
