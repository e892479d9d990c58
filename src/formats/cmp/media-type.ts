/** RFC 6712 §3.4. */
export const MEDIA_TYPE = 'application/pkixcmp';

/** RFC 6712 §4: older software marks polling with a type of its own. */
export function isCmpMediaType(contentType: string | undefined): boolean {
  return /^application\/pkixcmp(?:-poll)?\s*(?:;|$)/i.test(contentType ?? '');
}
