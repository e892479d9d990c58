const circle = 'M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z';

const paths = {
  overview: 'M4 4h7v9H4zM15 4h5v5h-5zM15 13h5v7h-5zM4 17h7v3H4z',
  certificate: 'M11 18H3V5h18v5M7 9h7M7 13h3M17.5 12a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM15.5 17.5V22l2-1 2 1v-4.5',
  approval: `${circle}M8 12.5l2.7 2.7L16 9.5`,
  key: 'M8 11a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM11.3 12.3 20 3.5M16.5 7l3 3',
  server: 'M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.1M8 16.5h.1',
  audit: 'M6 3h9l4 4v14H6zM9.5 11h6M9.5 15h6',
  clock: `${circle}M12 7v5l3 2`,
  people:
    'M9 4a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7zM2.5 20a6.5 6 0 0 1 13 0M16 4.3a3.5 3.5 0 0 1 0 6.4M18 14.6c2 1 3.5 3 3.5 5.4',
  shield: 'M12 3l8 3v6c0 4.5-3.5 7.5-8 9-4.5-1.5-8-4.5-8-9V6z',
  sliders: 'M4 7h16M4 17h16M9 4v6M15 14v6',
  search: 'M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM15.5 15.5 20 20',
  copy: 'M9 9h11v11H9zM5 15H4V4h11v1',
  check: 'M5 12.5l4.5 4.5L19 7.5',
  download: 'M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14',
  plus: 'M12 5v14M5 12h14',
  close: 'M6 6l12 12M18 6 6 18',
  menu: 'M4 7h16M4 12h16M4 17h16',
  back: 'M14 6l-6 6 6 6',
  warning: 'M12 4l9.5 16h-19zM12 10v4M12 17v.1',
  info: `${circle}M12 11v5M12 8v.1`,
  leave: 'M10 4H5v16h5M10 12h10M16 8l4 4-4 4',
  theme: `${circle}M12 3v18M12 9l4.5-4.5M12 14.5l7.5-7.5M12 20l8.8-8.8`,
};

export type IconName = keyof typeof paths;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg className="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={paths[name]} />
    </svg>
  );
}
