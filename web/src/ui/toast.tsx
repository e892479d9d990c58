import { useEffect } from 'react';
import { createSignal, useSignal } from '../signal.ts';
import { Icon } from './icon.tsx';

const SHOWN_MS = 7000;
const latest = createSignal<{ text: string } | null>(null);

/** Says that something worked. A failure stays next to what caused it. */
export function announce(text: string): void {
  latest.set({ text });
}

export function Toast() {
  const message = useSignal(latest);
  useEffect(() => {
    if (message === null) return;
    const timer = setTimeout(() => latest.set(null), SHOWN_MS);
    return () => clearTimeout(timer);
  }, [message]);
  return (
    <div className="toast" role="status">
      {message && (
        <p>
          <Icon name="approval" />
          {message.text}
        </p>
      )}
    </div>
  );
}
