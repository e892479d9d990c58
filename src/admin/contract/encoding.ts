// The panel bundles this file, so it imports only types.
import type { Route } from './route.ts';

export function hasBody({ method }: Pick<Route, 'method'>): boolean {
  return method === 'POST' || method === 'PATCH';
}

/** How any client writes a call: the path with its query, and the JSON body if the method has one. */
export function encodeCall(route: Pick<Route, 'method' | 'path'>, input: object): { target: string; body?: string } {
  const members = new Map(Object.entries(input).filter(([, value]) => value !== undefined));
  const path = route.path.replace(/:(\w+)/g, (_, name: string) => {
    const value = members.get(name);
    members.delete(name);
    return encodeURIComponent(String(value));
  });
  if (hasBody(route)) return { target: path, body: JSON.stringify(Object.fromEntries(members)) };
  const query = new URLSearchParams([...members].map(([name, value]): [string, string] => [name, String(value)]));
  return { target: members.size === 0 ? path : `${path}?${query}` };
}
