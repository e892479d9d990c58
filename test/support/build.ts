import { execFileSync } from 'node:child_process';

/** Tests run the built command, so every run builds it first. */
export default function build(): void {
  execFileSync(process.execPath, ['scripts/build.js'], { stdio: 'inherit' });
}
