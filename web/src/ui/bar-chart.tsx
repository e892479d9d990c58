// Stacked bars, one for each day. The same numbers are in a table below, for a keyboard or a screen reader.
import { useState } from 'react';
import { Link } from './location.tsx';
import { formatNumber } from './words.ts';

export interface Series<Day> {
  label: string;
  colour: 'accent' | 'amber' | 'red' | 'blue';
  value(day: Day): number;
}

interface ChartProps<Day> {
  label: string;
  days: Day[];
  series: Series<Day>[];
  linkOf?(day: Day): string;
}

const dayFormat = new Intl.DateTimeFormat('en', { month: 'short', day: 'numeric', timeZone: 'UTC' });
const nameOf = ({ day }: { day: string }) => dayFormat.format(new Date(day));
const compact = new Intl.NumberFormat('en', { notation: 'compact' });
const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
const percent = (share: number) => `${(share * 100).toFixed(3)}%`;

/** A round number at or above the highest bar, whose half is whole too. */
function ceilingOf(highest: number): number {
  const half = Math.max(1, highest / 2);
  const step = 10 ** Math.floor(Math.log10(half));
  return 2 * Math.ceil(half / step) * step;
}

export function BarChart<Day extends { day: string }>({ label, days, series, linkOf }: ChartProps<Day>) {
  const [pointed, setPointed] = useState<Day>();
  const heightOf = (day: Day, count = series.length) => sum(series.slice(0, count).map(({ value }) => value(day)));
  const ceiling = ceilingOf(Math.max(...days.map((day) => heightOf(day))));
  const ticks = [0, 1, 2, 3].flatMap((third) => days[Math.round(((days.length - 1) * third) / 3)] ?? []);

  function column(day: Day, index: number) {
    const bars = (
      <>
        <rect className="column" x={percent(index / days.length)} width={percent(1 / days.length)} height="100%" />
        {series.map(({ label, colour, value }, level) => (
          <rect
            key={label}
            className={colour}
            x={percent((index + 0.14) / days.length)}
            y={percent(1 - heightOf(day, level + 1) / ceiling)}
            width={percent(0.72 / days.length)}
            height={percent(value(day) / ceiling)}
            rx="1.5"
          />
        ))}
      </>
    );
    return (
      <g key={day.day} onPointerEnter={() => setPointed(day)}>
        {linkOf && heightOf(day) > 0 ? (
          <Link to={linkOf(day)} tabIndex={-1}>
            {bars}
          </Link>
        ) : (
          bars
        )}
      </g>
    );
  }

  return (
    <div className="chart">
      <ul className="legend">
        {series.map(({ label, colour, value }) => (
          <li key={label} className={colour}>
            <strong>{formatNumber(pointed ? value(pointed) : sum(days.map(value)))}</strong> {label.toLowerCase()}
          </li>
        ))}
        {pointed && <li className="pointed">on {nameOf(pointed)}</li>}
      </ul>
      <div className="plot" aria-hidden="true">
        <div className="y-axis">
          {[ceiling, ceiling / 2, 0].map((value) => (
            <span key={value}>{compact.format(value)}</span>
          ))}
        </div>
        <svg aria-hidden="true" onPointerLeave={() => setPointed(undefined)}>
          {['0%', '50%', '100%'].map((y) => (
            <line key={y} x2="100%" y1={y} y2={y} />
          ))}
          {days.map(column)}
        </svg>
        <div className="x-axis">
          {ticks.map((day) => (
            <span key={day.day}>{nameOf(day)}</span>
          ))}
        </div>
      </div>
      <Numbers label={label} days={days.filter((day) => heightOf(day) > 0)} series={series} linkOf={linkOf} />
    </div>
  );
}

function Numbers<Day extends { day: string }>({ label, days, series, linkOf }: ChartProps<Day>) {
  return (
    <details>
      <summary>Show as a table</summary>
      <table aria-label={label}>
        <thead>
          <tr>
            <th scope="col">Day (UTC)</th>
            {series.map(({ label }) => (
              <th key={label} scope="col">
                {label}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {days.map((day) => (
            <tr key={day.day}>
              <th scope="row">{linkOf ? <Link to={linkOf(day)}>{nameOf(day)}</Link> : nameOf(day)}</th>
              {series.map(({ label, value }) => (
                <td key={label}>{formatNumber(value(day))}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </details>
  );
}
