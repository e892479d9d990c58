import { type ReactNode, useEffect } from 'react';
import { Icon } from './icon.tsx';
import { Link } from './location.tsx';

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · Keyward`;
  }, [title]);
}

interface PageProps {
  title: string;
  summary?: ReactNode;
  badge?: ReactNode;
  parent?: { to: string; label: string };
  actions?: ReactNode;
  children: ReactNode;
}

export function Page({ title, summary, badge, parent, actions, children }: PageProps) {
  useTitle(title);
  return (
    <>
      <header className="page-header">
        <div>
          {parent && (
            <Link className="parent" to={parent.to}>
              <Icon name="back" />
              {parent.label}
            </Link>
          )}
          <div className="title">
            <h1>{title}</h1>
            {badge}
          </div>
          {summary && <p className="muted">{summary}</p>}
        </div>
        {actions && <div className="actions">{actions}</div>}
      </header>
      {children}
    </>
  );
}

interface CardProps {
  title: string;
  badge?: ReactNode;
  actions?: ReactNode;
  children: ReactNode;
}

export function Card({ title, badge, actions, children }: CardProps) {
  return (
    <section className="card">
      <header>
        <div className="title">
          <h2>{title}</h2>
          {badge}
        </div>
        {actions && <div className="actions">{actions}</div>}
      </header>
      {children}
    </section>
  );
}
