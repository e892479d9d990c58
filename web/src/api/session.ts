import { createSignal, useSignal } from '../signal.ts';
import type { Reply, RouteName } from './types.ts';

export type Caller = Reply<'me'>;
export type Session =
  { state: 'unknown' | 'signed-out' | 'expired'; caller?: never } | { state: 'active'; caller: Caller };

export const session = createSignal<Session>({ state: 'unknown' });

export function startSession(caller: Caller): void {
  session.set({ state: 'active', caller });
}

/** Only decides what to offer. The server decides what is allowed. */
export function useMay(): (name: RouteName) => boolean {
  const { caller } = useSignal(session);
  return (name) => {
    const { role } = CONTRACT.routes[name];
    if (role === 'public') return true;
    return caller !== undefined && CONTRACT.roles.indexOf(caller.role) >= CONTRACT.roles.indexOf(role);
  };
}
