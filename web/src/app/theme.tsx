import { useState } from 'react';
import { oneOf } from '../ui/form.tsx';
import { Icon } from '../ui/icon.tsx';

const KEY = 'keyward-theme';
const following = { system: 'light', light: 'dark', dark: 'system' } as const;
type Theme = keyof typeof following;

export function savedTheme(): Theme {
  return oneOf(Object.values(following), localStorage.getItem(KEY) ?? undefined) ?? 'system';
}

export function applyTheme(theme: Theme): void {
  document.documentElement.dataset.theme = theme;
}

export function ThemeButton() {
  const [theme, setTheme] = useState(savedTheme);
  function change() {
    const next = following[theme];
    localStorage.setItem(KEY, next);
    applyTheme(next);
    setTheme(next);
  }
  return (
    <button type="button" className="nav-item" onClick={change}>
      <Icon name="theme" />
      Theme: {theme}
    </button>
  );
}
