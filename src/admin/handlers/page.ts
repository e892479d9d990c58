/** Well under the 1 MiB that the CLI accepts in a reply. */
const MAX_PAGE_BYTES = 512 * 1024;

/** The first rows of a list: `limit` of them, or fewer if they are large. It reads one more, to know if it is the last. */
export async function firstPage<T extends { id: string }>(pages: AsyncIterable<T[]>, limit: number) {
  const items: T[] = [];
  let bytes = 0;
  for await (const page of pages) {
    for (const item of page) {
      bytes += Buffer.byteLength(JSON.stringify(item));
      const last = items.at(-1);
      if (last && (items.length === limit || bytes > MAX_PAGE_BYTES)) return { items, next: last.id };
      items.push(item);
    }
  }
  return { items, next: null };
}
