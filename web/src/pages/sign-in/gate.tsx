import type { ReactNode } from 'react';
import { Brand } from '../../ui/brand.tsx';
import { useTitle } from '../../ui/page.tsx';

/** The frame of every page that comes before a session. */
export function Gate({ title, children }: { title: string; children: ReactNode }) {
  useTitle(title);
  return (
    <main className="gate">
      <Brand />
      <div className="card">
        <h1>{title}</h1>
        {children}
      </div>
    </main>
  );
}
