import fc from 'fast-check';
import { expect, test } from 'vitest';
import { type CaaQuestion, type CaaRecord, caaObjection } from '../../src/policy/caa.ts';

const seeded = { seed: 8659, numRuns: 2000 };
const ACCOUNT = 'https://ca.test/acme/default/account/1';
const asked: CaaQuestion = { identities: ['ca.test'], wildcard: false, accountUrl: ACCOUNT, method: 'dns-01' };

const property = (value: string, tag = 'issue', critical = false): CaaRecord => ({ critical, tag, value });
const permits = (records: CaaRecord[], changes = {}) => caaObjection(records, { ...asked, ...changes }) === undefined;

test.each([
  'ca.test',
  ' CA.Test\t',
  'ca.test;',
  'ca.test; policy=ev',
  `ca.test;accounturi = ${ACCOUNT} ; validationmethods=http-01,dns-01`,
])('%j permits', (value) => expect(permits([property(value)])).toBe(true));

test.each([
  '',
  ';',
  '%%%%%',
  'sub.ca.test',
  'ca.test.',
  'ca.test\n',
  '\u00a0ca.test',
  'ca.test; policy',
  'ca.test; policy=ev;',
  `ca.test; AccountURI=${ACCOUNT}2`,
  `ca.test; accounturi=${ACCOUNT}; accounturi=${ACCOUNT}`,
  'ca.test; validationmethods=',
  'ca.test; validationmethods=dns-account-01',
])('%j forbids', (value) => expect(permits([property(value)])).toBe(false));

test('the parameters of two records do not combine', () => {
  const records = [
    property(`ca.test; accounturi=${ACCOUNT}; validationmethods=http-01`),
    property(`ca.test; accounturi=${ACCOUNT}2; validationmethods=dns-01`),
  ];
  expect([permits(records), permits(records, { method: 'http-01' })]).toEqual([false, true]);
});

test('issuewild replaces issue for a wildcard, and means nothing otherwise', () => {
  const wildcard = { wildcard: true };
  expect(permits([property(';'), property('ca.test', 'issuewild')], wildcard)).toBe(true);
  expect(permits([property('ca.test'), property(';', 'issuewild')], wildcard)).toBe(false);
  expect(permits([property(';')], wildcard)).toBe(false);
  expect(permits([property(';', 'issuewild')])).toBe(true);
});

const pieces = ['ca.test', 'x', ';', ';', ' ', '\t', '\n', '=', 'a=b', '-', '.', ',', '\u00a0', '\0'];
const values = fc.array(fc.constantFrom(...pieces), { maxLength: 6 }).map((parts) => parts.join(''));

test('a value permits exactly when it names us in the grammar of RFC 8659 §4.2', () => {
  const parameter = '[a-z0-9](-*[a-z0-9])*[ \\t]*=[ \\t]*[!-:<-~]*[ \\t]*';
  const grammar = new RegExp(`^[ \\t]*ca\\.test[ \\t]*(;[ \\t]*(${parameter}(;[ \\t]*${parameter})*)?)?$`);
  const agrees = (value: string) => permits([property(value)]) === grammar.test(value);
  fc.assert(
    fc.property(
      fc.oneof(
        values,
        values.map((rest) => `ca.test${rest}`),
      ),
      agrees,
    ),
    seeded,
  );
});

test('permissions add up, and an unknown critical tag overrides them all', () => {
  const records = fc.array(values.map((value) => property(value)));
  fc.assert(
    fc.property(records, fc.boolean(), (others, critical) => {
      expect(permits([...others, property('ca.test'), property('', 'future', critical)])).toBe(!critical);
    }),
    seeded,
  );
});
