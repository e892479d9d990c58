// Plays a schedule against a deployment while clients use it.
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../src/errors.ts';
import { acmeUser } from './acme-user.ts';
import { cmpUser } from './cmp-user.ts';
import type { Deployment } from './deployment.ts';
import { protocols } from './journal.ts';
import type { Operator } from './operator.ts';
import { until } from './patience.ts';
import { type Episode, type Outage, scheduleFor } from './schedule.ts';
import type { Service } from './service.ts';
import { sshUser } from './ssh-user.ts';

/** Gets one certificate, and revokes it if told to. Throws at an answer that it should not have had. */
export type User = (revokes: boolean) => Promise<void>;

const REVOKE_EVERY = 5;
/** Between one client's certificates, so that the restarts get their share of a small machine. */
const REST_MS = 30;

export async function runFaults(
  deployment: Deployment,
  operator: Operator,
  seed: string,
  kills: number,
): Promise<void> {
  const { journal, services } = deployment;
  const users = await Promise.all([acmeUser, acmeUser, cmpUser, sshUser].map((create) => create(deployment, operator)));
  let playing = true;

  async function use(user: User): Promise<void> {
    for (let round = 0; playing; round++) {
      await user(round % REVOKE_EVERY === 0).catch((error) => journal.improper.push(messageOf(error)));
      await sleep(REST_MS);
    }
  }

  const load = Promise.all(users.map(use));
  try {
    await everyProtocolIssues(deployment);
    for (const episode of scheduleFor(seed, kills, services)) await play(episode, deployment);
  } finally {
    playing = false;
  }
  await load;
}

async function play({ outage, kills }: Episode<Service>, deployment: Deployment): Promise<void> {
  const { journal, services } = deployment;
  const end = await outageOf[outage](deployment);
  journal.count(`episodes: ${outage}`);
  for (const { role, afterReplies } of kills) {
    // With the disk full a process may never get ready, and is killed while it tries.
    if (outage !== 'full disk') {
      await role.ready();
      const target = journal.total('replies') + afterReplies;
      await until('the clients have more replies', () => journal.total('replies') >= target, 1);
    }
    await until(`${role.role} is killed`, role.kill);
    journal.count(`kills: ${role.role}`);
  }
  await end();
  await Promise.all(services.map((service) => service.ready()));
  await everyProtocolIssues(deployment);
}

/** Each returns once the outage has been felt, and gives the way to end it. */
const outageOf: Record<Outage, (deployment: Deployment) => Promise<() => Promise<void>>> = {
  none: async () => async () => {},

  async 'full disk'({ database, journal }) {
    const target = journal.total('503') + 5;
    await until('clients are turned away', () => database.fill().then(() => journal.total('503') >= target), 250);
    return database.free;
  },

  async 'signer away'({ signers, workers }) {
    const failures = () => workers.flatMap((worker) => worker.log().match(/"job_retry".*plugin/g) ?? []).length;
    const target = failures() + 2;
    const [x509, ssh] = signers;
    x509.setFault('sign:die');
    ssh.setFault('sign:error');
    await until('jobs fail for want of a signer', () => failures() >= target);
    return async () => {
      for (const signer of signers) signer.setFault();
    };
  },
};

async function everyProtocolIssues({ journal: { received, improper } }: Deployment): Promise<void> {
  const before = received.length;
  const served = () => new Set(received.slice(before).map(({ protocol }) => protocol));
  await until('every protocol issues', () => served().size === protocols.length).catch((error) => {
    throw new Error(`${messageOf(error)} Only [${[...served()]}] did. ${improper.slice(-3).join('\n')}`);
  });
}
