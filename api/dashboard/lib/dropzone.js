// Files that are picked or dropped, as entries `{path, file}`. `take` gets a promise of them.

import { isReadOnly } from "./access.js";
import { h } from "./dom.js";
import { ONLY_READS, writeButton } from "./writing.js";

export const isHidden = (name) => name.startsWith(".");

export function picker(label, attributes, take, kind) {
  const input = h("input", { type: "file", hidden: true, ...attributes });
  input.onchange = () => {
    take(Promise.resolve([...input.files].map((file) => ({ path: file.webkitRelativePath || file.name, file }))));
    input.value = "";
  };
  return [input, writeButton({ class: kind, onclick: () => input.click() }, label)];
}

export function dropzone(take, ...content) {
  const zone = h("div", { class: "dropzone" }, content);
  if (isReadOnly()) {
    zone.append(h("p", { class: "note" }, ONLY_READS));
    // Otherwise the browser would leave the page, to open the file.
    zone.ondragover = zone.ondrop = (event) => event.preventDefault();
    return zone;
  }
  zone.ondragover = (event) => (event.preventDefault(), zone.classList.add("over"));
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    take(Promise.all(items.map(dropped)).then((lists) => lists.flat()));
  };
  return zone;
}

function dropped(item) {
  const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
  return entry?.isDirectory ? walk(entry) : [{ path: file.name, file }];
}

async function walk(entry) {
  if (entry.isFile)
    return [{ path: entry.fullPath.slice(1), file: await new Promise((...ends) => entry.file(...ends)) }];
  const reader = entry.createReader();
  const found = [];
  // Each call gives only some of a folder's entries.
  for (let batch; (batch = await new Promise((...ends) => reader.readEntries(...ends))).length;) {
    found.push(await Promise.all(batch.filter((each) => !isHidden(each.name)).map(walk)));
  }
  return found.flat(2);
}
