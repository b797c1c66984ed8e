// Packs files as a tar archive. The Blob only refers to the files, so a large folder takes no memory.

const BLOCK = 512;
const LARGEST_PLAIN_SIZE = 8 ** 11 - 1;
const encode = (text) => new TextEncoder().encode(text);
const padding = (size) => new Uint8Array((BLOCK - (size % BLOCK)) % BLOCK);

/** `entries` are `{path, file}`. The same files always give the same bytes, so the server imports them once. */
export function tar(entries) {
  const sorted = entries.toSorted((a, b) => (a.path < b.path ? -1 : 1));
  const parts = sorted.flatMap(({ path, file }) => [...headers(path, file.size), file, padding(file.size)]);
  return new Blob([...parts, new Uint8Array(2 * BLOCK)]);
}

function headers(path, size) {
  if (/^[ -~]{1,100}$/.test(path) && size <= LARGEST_PLAIN_SIZE) return [header(path, size, "0")];
  const extended = encode(record("path", path) + record("size", size));
  return [header("extended", extended.length, "x"), extended, padding(extended.length), header("file", 0, "0")];
}

/** A PAX record starts with its own length, those digits included. */
function record(key, value) {
  const rest = ` ${key}=${value}\n`;
  const size = encode(rest).length;
  return size + String(size + String(size).length).length + rest;
}

function header(name, size, type) {
  const block = new Uint8Array(BLOCK);
  const octal = (number, digits) => number.toString(8).padStart(digits, "0");
  const fields = { 0: name, 100: "0000644", 124: octal(size, 11), 148: " ".repeat(8), 156: type, 257: "ustar\x0000" };
  for (const [offset, text] of Object.entries(fields)) block.set(encode(text), Number(offset));
  const checksum = block.reduce((sum, byte) => sum + byte);
  block.set(encode(`${octal(checksum, 6)}\0`), 148);
  return block;
}
