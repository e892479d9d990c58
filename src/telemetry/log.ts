import pino from 'pino';
import type { Settings } from '../config/schema.ts';

/** `event` is stable and safe to alert on. The sentence is for people, and may change. */
type Line = (fields: { event: string } & Record<string, unknown>, message: string) => void;

export interface Log {
  debug: Line;
  info: Line;
  warn: Line;
  error: Line;
  level: string;
}

/** Lines go to standard error, which leaves standard output to what a command prints. */
export async function createLog({ level, format }: Settings['log']): Promise<Log> {
  const text = format === 'text' || (format === 'auto' && process.stderr.isTTY);
  const destination = text
    ? (await import('pino-pretty')).default({ destination: 2, sync: true, singleLine: true, ignore: 'pid' })
    : pino.destination({ dest: 2, sync: true });
  const formatters = { level: (label: string) => ({ level: label }) };
  const options = { level, formatters, base: { pid: process.pid }, timestamp: pino.stdTimeFunctions.isoTime };
  const log: Log = pino(options, destination);
  return log;
}
