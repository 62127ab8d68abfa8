const PATHS = {
  start: "M4.5 2.8v10.4L13 8z",
  pause: "M5.5 3v10M10.5 3v10",
  step: "M3.5 3.2v9.6L10 8zM12.5 3v10",
  stop: "M3.8 3.8h8.4v8.4H3.8z",
  undo: "M5.5 3 2.5 6l3 3M2.5 6h7.5a3.5 3.5 0 0 1 0 7H7",
  redo: "m10.5 3 3 3-3 3M13.5 6H6a3.5 3.5 0 0 0 0 7h3",
  layout: "M1.5 6h4v4h-4zM10.5 2h4v4h-4zM10.5 10h4v4h-4zM5.5 8H8M10.5 4H8v8h2.5",
  theme: "M13.5 9.5A5.8 5.8 0 0 1 6.5 2.5a5.8 5.8 0 1 0 7 7z",
  close: "m4 4 8 8M12 4l-8 8",
  fold: "M13.5 6.5h-4v-4M2.5 9.5h4v4",
  unfold: "M9 3h4v4M7 13H3V9",
  logo: "M2 5h12M8 5v8",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg className="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}

interface Props {
  icon: IconName;
  label: string;
  keys?: string;
  disabled?: boolean;
  onClick: () => unknown;
}

export function IconButton({ icon, label, keys, disabled, onClick }: Props) {
  return (
    <button className="quiet square nodrag" aria-label={label} title={keys ? `${label} (${keys})` : label} disabled={disabled} onClick={onClick}>
      <Icon name={icon} />
    </button>
  );
}
