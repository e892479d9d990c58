// Every route of the admin API. The router, the OpenAPI document, the CLI and the panel all derive from this table.
import type * as z from 'zod';
import { accessRoutes, certificateRoutes, healthRoutes } from './ca-routes.ts';
import { operatorRoutes, ownRoutes, signInRoutes } from './operator-routes.ts';

export * from './encoding.ts';
export * from './operator-records.ts';
export * from './records.ts';
export * from './route.ts';

/** What needs only a database, so the CLI can also do it without a server. */
const operationRoutes = { ...certificateRoutes, ...accessRoutes, ...healthRoutes, ...operatorRoutes };

export const routes = { ...signInRoutes, ...ownRoutes, ...operationRoutes };

export type Routes = typeof routes;
export type RouteName = keyof Routes;
export type OperationName = keyof typeof operationRoutes;
export type ListName = { [N in RouteName]: Routes[N] extends { item: unknown } ? N : never }[RouteName];

export type Input<N extends RouteName> = z.input<Routes[N]['input']>;
export type Reply<N extends RouteName> = z.output<Routes[N]['reply']>;
export type Item<N extends ListName> = z.output<Routes[N]['item']>;
