// Every command and option. Each command's code is loaded only when it runs, which keeps --help quick.
import { Command } from 'commander';
import manifest from '../../package.json' with { type: 'json' };

const collect = (value: string, earlier: string[] = []) => [...earlier, value];

/** A command's module exports `run`, which takes its options, with the global ones, and then its arguments. */
function action(load: () => Promise<{ run(options: never, ...args: never[]): Promise<void> }>) {
  return async function (this: Command) {
    await Reflect.apply((await load()).run, undefined, [this.optsWithGlobals(), ...this.processedArgs]);
  };
}

export function createProgram(): Command {
  const program = new Command('keyward')
    .description('A private certificate authority. In an empty folder, `keyward serve` creates one and runs it.')
    .version(manifest.version)
    .option('-c, --config <file>', 'the configuration (default: $KEYWARD_CONFIG, or ./keyward.toml)')
    .option('--json', 'print JSON, for scripts')
    .configureHelp({ showGlobalOptions: true })
    .showHelpAfterError('(add --help for usage)');

  program
    .command('init')
    .description('create the configuration, the database and the CA, without serving')
    .option('--url <url>', 'the address that clients will use (default: a trial on https://localhost:8443)')
    .option('--allow <pattern>', 'names that may be issued, such as "*.corp.example"; repeatable', collect)
    .option('--key <uri>', "the intermediate's key, made there if it is missing (default: a file under data/keys/ca)")
    .action(action(() => import('./commands/init.ts')));

  program
    .command('serve')
    .description('run the CA; SIGHUP reloads its configuration, and SIGTERM drains it')
    .option('--role <roles>', 'what this process does, of acme,cmp,ssh,admin,worker (default: all)', collect)
    .action(action(() => import('./commands/serve.ts')));

  program
    .command('config')
    .description('check the configuration')
    .command('check')
    .description('report every mistake in the configuration and its environment overrides')
    .action(action(() => import('./commands/config-check.ts')));

  addCertCommands(program.command('cert').description('issue, find and revoke certificates'));

  program
    .command('audit')
    .description('read the audit trail')
    .command('list')
    .description('list audit records, oldest first')
    .option('--event <event>', 'only this event, such as certificate_issued or request_refused')
    .option('--actor <actor>', 'only this actor, such as operator:root')
    .option('--serial <serial>', 'only records about this certificate')
    .option('--since <duration>', 'only the most recent, such as 24h')
    .action(action(() => import('./commands/audit-list.ts')));

  const job = program.command('job').description("look into the worker's queue");
  job
    .command('list')
    .description('list the jobs that wait, run, or have failed for good')
    .action(action(() => import('./commands/job-list.ts')));
  job
    .command('retry')
    .description('run a waiting or failed job again now')
    .argument('<id>', "the job's id")
    .action(action(() => import('./commands/job-retry.ts')));

  return program;
}

function addCertCommands(cert: Command): void {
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
    .option('--name <text>', 'only those with a name that contains this')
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
      'unspecified, keyCompromise (which also bars the key), affiliationChanged, superseded, cessationOfOperation or privilegeWithdrawn',
      'unspecified',
    )
    .action(action(() => import('./commands/cert-revoke.ts')));
}
