import qrcode from 'qrcode-generator';

/** The blank border that ISO/IEC 18004 asks for, in modules. */
const QUIET_ZONE = 4;

export function QrCode({ text, label }: { text: string; label: string }) {
  const code = qrcode(0, 'M');
  code.addData(text);
  code.make();
  const lines = Array.from({ length: code.getModuleCount() }, (_, index) => index);
  const squares = lines.flatMap((y) => lines.filter((x) => code.isDark(y, x)).map((x) => `M${x} ${y}h1v1h-1z`));
  const size = lines.length + 2 * QUIET_ZONE;
  return (
    <svg className="qr-code" viewBox={`${-QUIET_ZONE} ${-QUIET_ZONE} ${size} ${size}`} role="img" aria-label={label}>
      <path d={squares.join('')} />
    </svg>
  );
}
