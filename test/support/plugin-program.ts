// A signer plugin that shares no protocol code with the host. Its parameters:
//   state   a folder with key.pem and certificate.der. It notes each start there, and reads `fault` at each message.
//   pin, pin_env   checked against 123456, when given.
import { createPrivateKey, type KeyObject, sign } from 'node:crypto';
import { appendFileSync, existsSync, readFileSync, writeFileSync, writeSync } from 'node:fs';
import { basename, join } from 'node:path';
import { decodeFirst, encode } from 'cborg';
import { signDigest } from './plugin-digest.ts';

interface Request {
  type: string;
  params: Record<string, string>;
  digest: Uint8Array;
  hash?: number;
  padding?: string;
  salt_length?: number;
}

const DIGEST_BYTES: Record<number, number> = { 5: 32, 6: 48, 7: 64 };
let state = '';
let key: KeyObject;

const send = (message: object) => process.stdout.write(encode(message));
const hang = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 120_000);

function die(message: string): never {
  writeSync(2, `${message}\n`);
  process.exit(1);
}

function init(params: Record<string, string>): void {
  state = params.state ?? die('no state');
  writeFileSync(join(state, 'env.json'), JSON.stringify(process.env));
  appendFileSync(join(state, 'starts'), `${process.pid}\n`);
  const pin = params.pin ?? process.env[params.pin_env ?? ''];
  if (pin !== undefined && pin !== '123456') die(`login with ${pin}: pkcs11: 0xA0: CKR_PIN_INCORRECT`);
  key = createPrivateKey(readFileSync(join(state, 'key.pem')));
}

function signature({ digest, hash, padding, salt_length }: Request): Uint8Array {
  if (hash === undefined) return sign(null, digest, key);
  if (DIGEST_BYTES[hash] !== digest.length || (padding && salt_length !== -1)) die('bad sign request');
  return signDigest(key, Buffer.from(digest), padding === 'pss');
}

function handle(request: Request): unknown {
  if (request.type === 'init') init(request.params);
  const [step, fault] = existsSync(join(state, 'fault')) ? readFileSync(join(state, 'fault'), 'utf8').split(':') : [];
  if (step === request.type) {
    writeSync(2, 'the reader is on fire\n');
    writeFileSync(join(state, 'faulted'), '');
    if (fault === 'hang') return hang();
    if (fault === 'die') return process.exit(3);
    if (fault === 'junk') return process.stdout.write('hello\n');
    if (fault === 'error') return send({ error: 'the card was removed' });
    if (fault === 'empty') return send({});
    return send({ type: 'ready', certificate: Buffer.of(1, 2, 3), signature: Buffer.of(1, 2, 3) });
  }
  if (request.type === 'init')
    return send({ type: 'ready', certificate: readFileSync(join(state, 'certificate.der')) });
  if (request.type === 'sign') return send({ signature: signature(request) });
  return writeFileSync(join(state, 'shutdown'), '');
}

function takeRequest(bytes: Uint8Array): [Request, Uint8Array] | undefined {
  try {
    return decodeFirst(bytes);
  } catch {
    return undefined;
  }
}

if (process.argv.includes('--rsh-plugin-manifest')) {
  const description = basename(process.argv[1] ?? '');
  send({ name: 'test-signer', version: '1.0.0', description, restish_api_version: 2, hooks: ['tls-signer'] });
} else {
  let pending: Uint8Array = new Uint8Array();
  process.stdin.on('data', (chunk: Buffer) => {
    pending = Buffer.concat([pending, chunk]);
    for (let next = takeRequest(pending); next; next = takeRequest(pending)) {
      pending = next[1];
      handle(next[0]);
    }
  });
}
