import type { Command } from 'commander';
import { action } from './action.ts';
import { remoteOptions } from './remote-options.ts';

function serverOptions(command: Command): Command {
  return remoteOptions(command)
    .option('--profile <name>', "the server's profile (default: its default)")
    .option('--path <path>', 'the path below the URL, for another server (default: /.well-known/cmp)')
    .option('--trust <file>', 'the roots for replies and certificates (default: those of --ca-cert, or of the remote)')
    .option('--server-name <dn>', 'the subject that must sign replies (default: any CMP server under those roots)');
}

function secretOptions(command: Command): Command {
  return serverOptions(command)
    .option('--ref <id>', "the credential's id; its secret is in $KEYWARD_CMP_SECRET or --secret-file")
    .option('--secret-file <file>', "a file with the credential's secret")
    .option('--cert <file>', 'sign with this certificate, and any intermediates after it, in place of a secret')
    .option('--key <file>', "that certificate's private key");
}

function requestOptions(command: Command): Command {
  return command
    .option('--key-type <type>', 'for a new key: p256, p384, p521, rsa or ed25519')
    .option('--template <name>', "one of the profile's templates")
    .option('--lifetime <duration>', 'such as 30d; the CA may grant less')
    .option('--implicit-confirm', 'ask to skip the confirmation')
    .option('--max-wait <duration>', 'how long to wait for approval', '24h');
}

export function addCmpCommands(program: Command): void {
  const cmp = program.command('cmp').description('get, renew and revoke a certificate by CMP');
  secretOptions(requestOptions(cmp.command('enroll')))
    .description('get a certificate')
    .argument('[names...]', 'DNS names and IP addresses')
    .option('--subject <dn>', 'such as "CN=pump-7,O=Plant"')
    .requiredOption('--out <file>', 'where to write the certificate and its intermediates')
    .option('--new-key <file>', 'the key to certify, which is made if it does not exist (default: --out with .key)')
    .option('--csr <file>', 'send this PKCS #10 request, in place of names, a subject and a key')
    .option('--encryption-key', 'the key must not sign: prove it by decrypting the certificate')
    .option('--force', 'replace --out if it exists')
    .action(action(() => import('./commands/cmp-enroll.ts')));
  serverOptions(requestOptions(cmp.command('renew')))
    .description('replace a certificate and its key with new ones')
    .requiredOption('--cert <file>', 'the certificate, and any intermediates after it')
    .requiredOption('--key <file>', 'its private key')
    .option('--keep-key', 'certify the same key again')
    .action(action(() => import('./commands/cmp-renew.ts')));
  serverOptions(cmp.command('revoke'))
    .description('revoke a certificate')
    .requiredOption('--cert <file>', 'the certificate, and any intermediates after it')
    .requiredOption('--key <file>', 'its private key')
    .option('--reason <reason>', 'such as key-compromise or superseded', 'unspecified')
    .option('--target <file>', 'for an RA: the certificate to revoke, in place of its own')
    .action(action(() => import('./commands/cmp-revoke.ts')));
  secretOptions(cmp.command('info'))
    .description('ask the CA about itself')
    .argument('[topic]', 'ca-certs, root, template or crl', 'ca-certs')
    .action(action(() => import('./commands/cmp-info.ts')));
}
