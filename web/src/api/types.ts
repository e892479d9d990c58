export type { Failure, Input, Item, ListName, Reply, Role, RouteName } from '../../../src/admin/contract/index.ts';
