// Headless Chromium that can reach nothing but loopback.
import axe from 'axe-core';
import { type Browser, type BrowserContextOptions, chromium, type Page } from 'playwright-core';
import * as z from 'zod';
import { findPeer } from './peers.ts';

export const PHONE = { width: 375, height: 740 };
export const DESKTOP = { width: 1280, height: 800 };

/** Chromium logs each of these itself. They are answers, which a page must handle and a test checks by what it shows. */
const REFUSAL = /^Failed to load resource: the server responded with a status of 4\d\d/;

export function startBrowser(): Promise<Browser> {
  return chromium.launch({
    executablePath: findPeer('chromium'),
    args: [
      ...['--disable-gpu', '--disable-quic', '--no-first-run', '--no-proxy-server', '--disable-sync'],
      ...['--disable-background-networking', '--disable-component-update'],
      '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1',
    ],
  });
}

/** A page with cookies of its own. `faults` gathers exceptions, console errors and violations of the CSP. */
export async function openPage(browser: Browser, options: BrowserContextOptions) {
  // Each test's CA is new, and Chromium takes roots only from the user's own store.
  const context = await browser.newContext({ ignoreHTTPSErrors: true, viewport: DESKTOP, ...options });
  context.setDefaultTimeout(30_000);
  await context.addInitScript(
    "addEventListener('securitypolicyviolation', (event) => console.error('CSP', event.violatedDirective, event.blockedURI))",
  );
  const page = await context.newPage();
  const faults: string[] = [];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (message) => {
    const isAnswer = REFUSAL.test(message.text()) && message.location().url.includes('/api/');
    if (message.type() === 'error' && !isAnswer) faults.push(`${message.text()} (${message.location().url})`);
  });
  return { page, faults };
}

const COLOUR_RULES = ['color-contrast', 'link-in-text-block'];

const violations = z.array(
  z.object({ id: z.string(), nodes: z.array(z.object({ html: z.string(), failureSummary: z.string().optional() })) }),
);

/** What axe finds, of any severity: every rule in the light theme, and the rules about colour in the dark one too. */
export async function accessibilityViolations(page: Page): Promise<string[]> {
  // Evaluated through the debugging protocol, so the page's CSP stays in force.
  if (await page.evaluate('typeof axe === "undefined"')) await page.evaluate(axe.source);
  const found: string[] = [];
  for (const colorScheme of ['dark', 'light'] as const) {
    await page.emulateMedia({ colorScheme });
    const options = {
      preload: false,
      resultTypes: ['violations'],
      runOnly: colorScheme === 'dark' ? COLOUR_RULES : undefined,
    };
    const result = await page.evaluate(`axe.run(${JSON.stringify(options)}).then((result) => result.violations)`);
    for (const { id, nodes } of violations.parse(result)) {
      found.push(...nodes.map(({ html, failureSummary }) => `${colorScheme} ${id}: ${html} ${failureSummary}`));
    }
  }
  return found;
}

/** How many pixels of the page lie beyond the right edge of the window. */
export async function overflowOf(page: Page): Promise<number> {
  return z.number().parse(await page.evaluate('document.documentElement.scrollWidth - innerWidth'));
}
