// What the panel needs of the API's contract at run time. The build writes it in as `CONTRACT`, so that the bundle
// holds no schema library and nothing is declared twice.
import * as contract from '../src/admin/contract/index.ts';

export const contractFacts = {
  routes: Object.fromEntries(
    Object.entries(contract.routes).map(([name, { method, path, role }]) => [name, { method, path, role }]),
  ),
  roles: contract.roles,
  protocols: contract.protocols,
  certificateStatuses: contract.certificateStatuses,
  credentialKinds: contract.credentialKinds,
  revocationReasons: contract.revocationReasons,
  csrfHeader: contract.CSRF_HEADER,
  minPasswordLength: contract.MIN_PASSWORD_LENGTH,
};

declare global {
  const CONTRACT: Omit<typeof contractFacts, 'routes'> & {
    routes: Record<contract.RouteName, Pick<contract.Route, 'method' | 'path' | 'role'>>;
  };
}
