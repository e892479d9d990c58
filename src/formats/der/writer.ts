/**
 * Writes from the end towards the start, so that each length is known by the time its header is due. Without a buffer
 * it only counts, which lets the same code size an encoding and then fill a single allocation.
 */
export class Writer {
  /** Bytes written so far. */
  length = 0;
  readonly #buffer: Buffer | undefined;

  constructor(buffer?: Buffer) {
    this.#buffer = buffer;
  }

  prependByte(byte: number): void {
    this.length += 1;
    if (this.#buffer) this.#buffer[this.#buffer.length - this.length] = byte;
  }

  prependBytes(bytes: Uint8Array): void {
    this.length += bytes.length;
    this.#buffer?.set(bytes, this.#buffer.length - this.length);
  }

  prependText(text: string): void {
    this.length += Buffer.byteLength(text);
    this.#buffer?.write(text, this.#buffer.length - this.length);
  }

  prependHeader(tag: number, contentLength: number): void {
    if (contentLength < 0x80) {
      this.prependByte(contentLength);
    } else {
      const before = this.length;
      for (let rest = contentLength; rest > 0; rest >>>= 8) this.prependByte(rest & 0xff);
      this.prependByte(0x80 | (this.length - before));
    }
    this.prependByte(tag);
  }
}
