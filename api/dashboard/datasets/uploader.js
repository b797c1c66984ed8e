// Takes a folder, loose files or an archive, picked or dropped, and sends it as one body.

import { go } from "../lib/address.js";
import { upload } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { dropzone, isHidden, picker } from "../lib/dropzone.js";
import { bytes, plural } from "../lib/format.js";
import { announce } from "../lib/shell.js";
import { tar } from "../lib/tar.js";
import { failure, meter, notice, problemSlot } from "../lib/widgets.js";
import { askForName, holderOf } from "./naming.js";

const STANDS_ALONE = /\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz)|npz)$/i;
const KINDS =
  "Photos or sounds, in a folder for each class or with a table of labels; a table of samples; arrays; " +
  "or a zip or tar archive of any of these.";
let zone;
let announcedFailure;

/** There is only one, so that an upload and its failure are still there when the user comes back to the page. */
export function uploader() {
  announcedFailure?.remove();
  zone ??= build();
  return zone;
}

function build() {
  const [problems, progress] = [problemSlot(), h("div", { role: "status" })];
  const invitation = h(
    "div",
    { class: "stack tight" },
    h("h2", null, "Drop your data here"),
    h("p", { class: "note" }, KINDS),
    h(
      "div",
      { class: "row" },
      picker("Choose a folder", { webkitdirectory: true }, send, "primary"),
      picker("Choose files", { multiple: true }, send),
    ),
  );

  async function send(found) {
    if (invitation.hidden) return;
    invitation.hidden = true;
    const warn = (event) => event.preventDefault();
    addEventListener("beforeunload", warn);
    fill(problems);
    fill(progress, "Reading the files…");
    try {
      const dataset = await sendEntries(await found, progress);
      if (dataset && zone.isConnected) go(`/datasets/${dataset.id}`);
      else if (dataset) announce("good", h("a", { href: `#/datasets/${dataset.id}` }, dataset.name), " is uploaded.");
    } catch (error) {
      // It stays when the server is back, since the data has still not arrived.
      fill(problems, error.isOutage ? notice("bad", error.message) : failure(error));
      if (!zone.isConnected) announcedFailure = announce("bad", `The upload failed. ${error.message}`);
    } finally {
      removeEventListener("beforeunload", warn);
      invitation.hidden = false;
      fill(progress);
    }
  }

  return dropzone(send, invitation, progress, problems);
}

/** Gives nothing if the user backs out. */
async function sendEntries(found, progress) {
  const entries = found.filter(({ path }) => !path.split("/").slice(1).some(isHidden));
  if (!entries.length) throw new Error("That holds no files.");
  const naming = await nameFor(entries);
  if (!naming) return null;
  const body = entries.length === 1 && STANDS_ALONE.test(entries[0].path) ? entries[0].file : tar(entries);
  const cancelling = new AbortController();
  const onProgress = (sent) =>
    fill(
      progress,
      h("h2", null, `Uploading ${naming.name}`),
      meter(sent / (body.size || 1), "Uploaded"),
      h("p", { class: "note" }, `${bytes(sent)} of ${bytes(body.size)}, ${plural(entries.length, "file")}`),
      h("button", { onclick: () => cancelling.abort() }, "Cancel"),
    );
  onProgress(0);
  return upload("datasets", { ...naming, wait: false }, body, { onProgress, signal: cancelling.signal });
}

/** A folder or a file brings its own name. Loose files have none, and a name that is taken is asked about. */
async function nameFor(entries) {
  const [top, another] = new Set(entries.map(({ path }) => path.split("/")[0]));
  const stem = entries[0].path === top ? top.replace(/(\.tar)?\.\w+$/, "") : top;
  const name = another ? "" : stem.slice(0, 200);
  if (name && !(await holderOf(name))) return { name, replace: false };
  return askForName({ title: "Name this data set", verb: "Upload", name });
}
