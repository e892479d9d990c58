import type { Command } from 'commander';
import { action } from './action.ts';

export function addCertCommands(program: Command): void {
  const cert = program.command('cert').description('issue, find and revoke certificates');
  cert
    .command('issue')
    .description("issue a certificate without a challenge, within the profile's policy")
    .argument('[names...]', 'DNS names and IP addresses (default: those in the CSR)')
    .option('--csr <file>', 'certify the key of this CSR, in PEM or DER (default: make a new key)')
    .option('--key-type <type>', 'the new key: p256, p384, p521, ed25519 or rsa (default: p256)')
    .option('--profile <name>', 'the profile to issue under')
    .option('--template <name>', "server, client, both, or one of your own (default: the profile's first)")
    .option('--lifetime <duration>', "such as 24h or 30d (default: the template's)")
    .option('--out <file>', 'where to write the certificate and its chain (default: <first name>.crt)')
    .option('--key-out <file>', 'where to write the new key (default: beside the certificate, as .key)')
    .option('--force', 'replace files that exist')
    .addHelpText(
      'after',
      '\nExamples:\n  keyward cert issue db.internal 10.0.0.7\n  keyward cert issue --csr device.csr --template client',
    )
    .action(action(() => import('./commands/cert-issue.ts')));
  cert
    .command('list')
    .description('list certificates, newest first')
    .option('--search <text>', 'only those with this name, serial number, fingerprint or requester')
    .option('--protocol <protocol>', 'only those from acme, cmp, ssh, operator or service')
    .option('--name <text>', 'only those with a word of a name that starts with this; put * first to match anywhere')
    .option('--status <status>', 'only valid, revoked or expired ones')
    .option('--profile <name>', 'only those of this profile')
    .option('--requester <actor>', 'only those of this requester, such as acme:<account id>')
    .option('--expiring <duration>', 'only valid ones that expire within this time, such as 30d')
    .action(action(() => import('./commands/cert-list.ts')));
  cert
    .command('show')
    .description('show one certificate')
    .argument('<serial>', 'its serial number, in hex')
    .option('--pem', 'print only the certificate and its chain')
    .action(action(() => import('./commands/cert-show.ts')));
  cert
    .command('revoke')
    .description('revoke a certificate, for good')
    .argument('<serial>', 'its serial number, in hex')
    .option(
      '--reason <reason>',
      'unspecified, keyCompromise (which also bars the key and revokes its other certificates), affiliationChanged, superseded, cessationOfOperation or privilegeWithdrawn',
      'unspecified',
    )
    .action(action(() => import('./commands/cert-revoke.ts')));
  cert
    .command('renew-early')
    .description('tell ACME clients that use ARI to renew these certificates now')
    .argument('[serials...]', 'serial numbers, in hex')
    .option('--name <text>', 'those with a word of a name that starts with this; put * first to match anywhere')
    .option('--profile <name>', 'those of this profile')
    .option('--requester <actor>', 'those of this requester, such as acme:<account id>')
    .option('--ca <id>', 'those that this CA certificate issued')
    .option('--all', 'every valid ACME certificate')
    .option('--within <duration>', 'spread the renewals over this time, such as 6h')
    .option('--explanation <url>', 'a page that tells their owners why')
    .action(action(() => import('./commands/cert-renew-early.ts')));
}
