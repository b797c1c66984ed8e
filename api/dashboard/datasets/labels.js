// How a data set is told from others like it.

import { describeOptions } from "./options.js";

/** The name, and whether it still leads here. */
export const titleOf = ({ name, names, listed, state }) =>
  names.length || !listed || state === "failed" ? name : `${name} (unnamed)`;

/** Equal for data sets that were made from the same files. */
export const filesOf = ({ content }) =>
  content.startsWith("builtin:") ? "built in" : `files ${content.split(":")[1].slice(0, 6)}`;

export const traitsOf = (dataset) => [filesOf(dataset), describeOptions(dataset.options)].filter(Boolean).join(" · ");
