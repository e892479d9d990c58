import fc from 'fast-check';
import { expect, test } from 'vitest';
import { outages, scheduleFor } from './schedule.ts';

const roles = ['acme', 'cmp', 'ssh', 'admin', 'worker 1', 'worker 2'];

test('any schedule has the kills that were asked for, of every role, and every kind of outage', () => {
  const property = fc.property(fc.string(), fc.integer({ min: roles.length, max: 300 }), (seed, count) => {
    const schedule = scheduleFor(seed, count, roles);
    const victims = schedule.flatMap(({ kills }) => kills.map(({ role }) => role));
    expect(victims).toHaveLength(count);
    expect(new Set(victims)).toEqual(new Set(roles));
    expect(new Set(schedule.map(({ outage }) => outage))).toEqual(new Set(outages));
  });
  fc.assert(property, { seed: 1, numRuns: 50 });
});

test('the seed decides the schedule', () => {
  expect(scheduleFor('1', 200, roles)).toEqual(scheduleFor('1', 200, roles));
  expect(scheduleFor('1', 200, roles)).not.toEqual(scheduleFor('2', 200, roles));
});
