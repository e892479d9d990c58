import { useEffect, useState } from 'react';
import { Icon } from './icon.tsx';

const ANSWER_MS = 2500;

function CopyButton({ text, label }: { text: string; label: string }) {
  const [outcome, setOutcome] = useState<'Copied' | 'Select it and copy by hand'>();
  useEffect(() => {
    if (outcome === undefined) return;
    const timer = setTimeout(() => setOutcome(undefined), ANSWER_MS);
    return () => clearTimeout(timer);
  }, [outcome]);

  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      setOutcome('Copied');
    } catch {
      setOutcome('Select it and copy by hand');
    }
  }

  return (
    <span className="copy">
      <span role="status">{outcome}</span>
      <button type="button" className="icon-button" aria-label={`Copy: ${label}`} title="Copy" onClick={copy}>
        <Icon name={outcome === 'Copied' ? 'check' : 'copy'} />
      </button>
    </span>
  );
}

export function Copyable({ text, label }: { text: string; label: string }) {
  return (
    <span className="copyable">
      <code>{text}</code>
      <CopyButton text={text} label={label} />
    </span>
  );
}

export function CodeBlock({ text, label }: { text: string; label: string }) {
  return (
    <figure className="code-block" aria-label={label}>
      <div>
        <span>{label}</span>
        <CopyButton text={text} label={label} />
      </div>
      <pre>{text.trimEnd()}</pre>
    </figure>
  );
}
