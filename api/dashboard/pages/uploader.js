// Takes a folder, loose files or an archive, picked or dropped, and sends it as one body.

import { go } from "../lib/address.js";
import { upload } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes, plural } from "../lib/format.js";
import { tar } from "../lib/tar.js";
import { meter, notice, problemSlot } from "../lib/widgets.js";

const STANDS_ALONE = /\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz)|npz)$/i;
const isHidden = (name) => name.startsWith(".");

export function uploader() {
  const [problems, progress] = [problemSlot(), h("div", { role: "status" })];
  const picker = (label, attributes) => {
    const input = h("input", { type: "file", hidden: true, ...attributes });
    input.onchange = () => {
      send([...input.files].map((file) => ({ path: file.webkitRelativePath || file.name, file })));
      input.value = "";
    };
    return [
      input,
      h("button", { class: attributes.webkitdirectory && "primary", onclick: () => input.click() }, label),
    ];
  };
  const invitation = h(
    "div",
    { class: "stack tight" },
    h("h2", null, "Drop your data here"),
    h(
      "p",
      { class: "note" },
      "A folder of photos or sounds with a folder for each class, WAV clips with a CSV manifest, a zip or tar archive, or an .npz file.",
    ),
    h(
      "div",
      { class: "row" },
      picker("Choose a folder", { webkitdirectory: true }),
      picker("Choose files", { multiple: true }),
    ),
  );
  const zone = h("div", { class: "dropzone" }, invitation, progress, problems);

  async function send(found) {
    if (invitation.hidden) return;
    invitation.hidden = true;
    const warn = (event) => event.preventDefault();
    addEventListener("beforeunload", warn);
    fill(problems);
    fill(progress, "Reading the files…");
    try {
      const dataset = await sendEntries(await found, progress);
      if (zone.isConnected) go(`/datasets/${dataset.id}`);
    } catch (error) {
      fill(problems, notice("bad", error.message));
    } finally {
      removeEventListener("beforeunload", warn);
      invitation.hidden = false;
      fill(progress);
    }
  }

  zone.ondragover = (event) => (event.preventDefault(), zone.classList.add("over"));
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    send(Promise.all(items.map(dropped)).then((lists) => lists.flat()));
  };
  return zone;
}

function sendEntries(found, progress) {
  const entries = found.filter(({ path }) => !path.split("/").slice(1).some(isHidden));
  if (!entries.length) throw new Error("That holds no files.");
  const tops = new Set(entries.map(({ path }) => path.split("/")[0]));
  const [top] = tops;
  const name = (tops.size === 1 && top.replace(STANDS_ALONE, "").slice(0, 200)) || "upload";
  const body = entries.length === 1 && STANDS_ALONE.test(entries[0].path) ? entries[0].file : tar(entries);
  const cancelling = new AbortController();
  const onProgress = (sent) =>
    fill(
      progress,
      h("h2", null, `Uploading ${name}`),
      meter(sent / (body.size || 1), "Uploaded"),
      h("p", { class: "note" }, `${bytes(sent)} of ${bytes(body.size)}, ${plural(entries.length, "file")}`),
      h("button", { onclick: () => cancelling.abort() }, "Cancel"),
    );
  onProgress(0);
  return upload("datasets", { name, wait: false }, body, { onProgress, signal: cancelling.signal });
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
