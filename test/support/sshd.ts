// A real sshd on a loopback port, run as the current user, and a real ssh to try it with.
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir, userInfo } from 'node:os';
import { join } from 'node:path';
import { type Exit, findPeer, startProgram } from './peers.ts';
import { freePort } from './ports.ts';

export interface SshdOptions {
  /** The text of `TrustedUserCAKeys`. */
  userCaKeys: string;
  /** The path of the host's private key. */
  hostKey: string;
  hostCertificate?: string;
}

export interface Login {
  /** The path of the private key. */
  key: string;
  certificate: string;
  /** The text of known_hosts. The host is checked strictly, under the name `hostName`. */
  knownHosts: string;
  hostName: string;
  command: string;
}

export interface Sshd {
  port: number;
  /** The only account that an sshd without root can log in to, and so the principal to ask for. */
  user: string;
  /** sshd reads its KRL at each login. */
  setKrl(krl: Buffer): void;
  login(login: Login): Promise<Exit>;
  /** Resolves once sshd has logged this. */
  logged(text: string): Promise<unknown>;
  stop(): Promise<void>;
}

export async function startSshd({ userCaKeys, hostKey, hostCertificate }: SshdOptions): Promise<Sshd> {
  const folder = mkdtempSync(join(tmpdir(), 'keyward-sshd-'));
  const file = (name: string, content: string | Buffer) => {
    writeFileSync(join(folder, name), content, { mode: 0o600 });
    return join(folder, name);
  };
  const { username: user, uid } = userInfo();
  // As root, sshd needs the empty folder that its service would have made.
  if (uid === 0) mkdirSync('/run/sshd', { recursive: true, mode: 0o755 });
  const port = await freePort();
  const settings = [
    `ListenAddress 127.0.0.1:${port}`,
    `HostKey ${hostKey}`,
    hostCertificate ? `HostCertificate ${file('host-cert.pub', hostCertificate)}` : '',
    `TrustedUserCAKeys ${file('user-ca.pub', userCaKeys)}`,
    `RevokedKeys ${file('krl', '')}`,
    'AuthorizedKeysFile none',
    'AuthenticationMethods publickey',
    'PermitUserRC no',
    'PidFile none',
    'LogLevel VERBOSE',
  ];
  const program = startProgram(findPeer('sshd'), ['-D', '-e', '-f', file('sshd_config', `${settings.join('\n')}\n`)]);
  const logged = (text: string) => program.waitFor(`it logged "${text}"`, ({ stderr }) => stderr.includes(text));
  await logged('Server listening');

  let logins = 0;
  return {
    port,
    user,
    logged,
    setKrl: (krl) => void file('krl', krl),
    login({ key, certificate, knownHosts, hostName, command }) {
      logins += 1;
      const options = [
        `CertificateFile=${file(`${logins}-cert.pub`, certificate)}`,
        `UserKnownHostsFile=${file(`${logins}-known-hosts`, knownHosts)}`,
        'GlobalKnownHostsFile=/dev/null',
        `HostKeyAlias=${hostName}`,
        'StrictHostKeyChecking=yes',
        'BatchMode=yes',
        'IdentitiesOnly=yes',
        'IdentityAgent=none',
        'KexAlgorithms=curve25519-sha256',
      ].flatMap((option) => ['-o', option]);
      const target = ['-p', String(port), '-l', user, '127.0.0.1'];
      return startProgram(findPeer('ssh'), ['-F', 'none', '-i', key, ...options, ...target, command]).exited;
    },
    async stop() {
      await program.stop();
      rmSync(folder, { recursive: true });
    },
  };
}
