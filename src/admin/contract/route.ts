// What a route is. This folder imports only zod, so that the panel can share it.
import * as z from 'zod';

/** Each role may do all that those before it may. */
export const roles = ['viewer', 'approver', 'admin'] as const;
export type Role = (typeof roles)[number];

export function atLeast(role: Role, least: Role): boolean {
  return roles.indexOf(role) >= roles.indexOf(least);
}

/** A browser repeats the `csrf_token` of `GET /api/me` in this header on every request that is not a GET. */
export const CSRF_HEADER = 'x-csrf-token';

export interface Route {
  method: 'GET' | 'POST' | 'PATCH' | 'DELETE';
  /** `:name` stands for that member of `input`. */
  path: string;
  /** The least role that may call it. */
  role: Role | 'public';
  description: string;
  /** The members that are not in the path go in the query of a GET or a DELETE, and otherwise in a JSON body. */
  input: z.ZodObject;
  reply: z.ZodType;
  /** A list replies with a page of these. With `format=csv` or `format=json` it sends every match as a file. */
  item?: z.ZodObject;
  /** For a browser to follow, not to fetch: the reply is a file, or a redirect to the URL that `reply` describes. */
  navigation?: 'download' | 'redirect';
  /** It changes how an operator signs in, so neither an API token nor a client certificate may call it. */
  browserOnly?: true;
}

/** Every status from 400 up has this body. 401 means "sign in", and 429 comes with Retry-After. */
export const failure = z.object({ code: z.string(), message: z.string() });
export type Failure = z.infer<typeof failure>;

export const text = z
  .string()
  .max(500)
  .regex(/^\P{Cc}*$/u, 'must be one line of text');
export const word = text.min(1);
export const rowId = z.string().regex(/^[0-9a-f]{32}$/, 'must be an id of 32 hex digits');
export const duration = word.describe('A duration, such as 90d, 24h or 5m.');
export const instant = z
  .union(
    [z.iso.datetime({ offset: true }), z.iso.date()],
    'must be like 2030-01-31 or 2030-01-31T12:00:00Z; in a query, write + as %2B',
  )
  .describe('An RFC 3339 time or date.');
export const time = z.string().describe('RFC 3339, in UTC.');
export const nothing = z.strictObject({});
export const byId = z.strictObject({ id: word });

const exportFormats = ['csv', 'json'] as const;
export const DEFAULT_PAGE_SIZE = 50;
export const MAX_PAGE_SIZE = 1000;

const paging = {
  after: rowId.optional().describe('The `next` of the page before.'),
  limit: z.coerce.number<number | string>().int().min(1).max(MAX_PAGE_SIZE).optional(),
};

export function pageOf<Item extends z.ZodObject>(item: Item) {
  return z.object({ items: z.array(item), next: z.string().nullable().describe('Null on the last page.') });
}

export function list<Filter extends z.ZodRawShape, Item extends z.ZodObject>(filter: Filter, item: Item) {
  const format = z.enum(exportFormats).optional().describe('Send every match as a file, in place of a page.');
  return { method: 'GET', input: z.strictObject({ ...filter, ...paging, format }), reply: pageOf(item), item } as const;
}
