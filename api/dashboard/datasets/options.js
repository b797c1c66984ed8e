// The form for an import's options. It is made from the server's schema, so it offers all that the server takes.

import { h } from "../lib/dom.js";
import { sentenceCase, words } from "../lib/format.js";
import { field } from "../lib/widgets.js";

const FIRST = ["image_size", "task", "manifest", "label_column", "group_by"];
/** They name files that the server holds, so nobody types them, and the form leaves them as they are. */
const ATTACHED = ["corrections", "sides_from"];
const IMAGE_SIZE = /^(\d+)(?:\s*[x×,\s]\s*(\d+))?$/i;

/** `read()` gives every option, with null for one that is left to the import. */
export function optionsForm(schema, current) {
  const options = optionsIn(schema, schema, current, []).filter(({ path }) => !ATTACHED.includes(path[0]));
  const [first, rest] = [true, false].map((wanted) => options.filter(({ path }) => FIRST.includes(path[0]) === wanted));
  const nodes = (some) => some.map((option) => option.node);
  const more = h("div", { class: "stack tight padded" }, nodes(rest));
  const open = rest.some((option) => option.isSet);
  return {
    node: h(
      "div",
      { class: "stack tight" },
      nodes(first),
      h("details", { open }, h("summary", null, "More options"), more),
    ),
    read() {
      const given = Object.fromEntries(options.map(({ path }) => [path[0], null]));
      for (const { path, read } of options) {
        const [[key, inner], value] = [path, read()];
        if (value !== null) given[key] = inner ? { ...given[key], [inner]: value } : value;
      }
      return given;
    },
  };
}

/** The options of a data set, in a line. */
export function describeOptions(options) {
  const describe = ([key, value]) => {
    if (ATTACHED.includes(key)) return `${words(key)} ${value.replace("sha256:", "").slice(0, 6)}`;
    return key === "audio" ? describeOptions(value) : `${words(key)} ${textOf(key, value)}`;
  };
  return Object.entries(options).map(describe).join(", ");
}

function optionsIn(schema, section, current, above) {
  return Object.entries(section.properties).flatMap(([key, property]) => {
    const kinds = kindsOf(schema, property);
    const inner = kinds.find((kind) => kind.properties);
    const path = [...above, key];
    return inner ? optionsIn(schema, inner, current?.[key], path) : option(schema, path, property, current?.[key]);
  });
}

function kindsOf(schema, property) {
  if (property.$ref) return kindsOf(schema, schema.$defs[property.$ref.split("/").at(-1)]);
  return property.anyOf?.flatMap((each) => kindsOf(schema, each)) ?? (property.type === "null" ? [] : [property]);
}

function option(schema, path, property, current) {
  const kinds = kindsOf(schema, property);
  const key = path.at(-1);
  const label = sentenceCase(path.join(" "));
  const [value, placeholder] = [
    current === undefined ? "" : textOf(key, current),
    String(property.default ?? "automatic"),
  ];
  const choices = kinds.length === 1 && (kinds[0].enum ?? (kinds[0].type === "boolean" && ["true", "false"]));
  const choice = (each) => h("option", { value: each, selected: each === value }, words(each || placeholder));
  const others = choices && choices.filter((each) => each !== placeholder);
  const control = choices ? h("select", null, ["", ...others].map(choice)) : h("input", { value, placeholder });
  control.name = path.join(".");
  const read = () => (control.value.trim() ? parse(key, control.value.trim(), kinds) : null);
  return { path, isSet: value !== "", node: field(label, control, hintOf(property, schema)), read };
}

/** A description names other options by their keys, and the form by their labels. */
function hintOf({ description }, schema) {
  const labelled = (code, key) => (key in schema.properties ? `“${sentenceCase(key)}”` : code);
  return description?.replace(/`(\w+)`/g, labelled);
}

function textOf(key, value) {
  if (typeof value !== "object") return String(value);
  return key === "image_size" ? value.join(" x ") : JSON.stringify(value);
}

/** Text that fits none of the option's types is sent as it is, and the server says what is wrong with it. */
function parse(key, text, kinds) {
  const takes = (...types) => kinds.some((kind) => types.includes(kind.type));
  if (key === "image_size") {
    const [, height, width = height] = text.match(IMAGE_SIZE) ?? [];
    if (!height) throw new Error(`Image size: “${text}” is not whole pixels, such as 96 or 96 x 128.`);
    return [Number(height), Number(width)];
  }
  if (takes("boolean") && /^(true|false)$/.test(text)) return text === "true";
  if (takes("integer", "number") && /^\d+(\.\d+)?$/.test(text)) return Number(text);
  if (!takes("object") && !(takes("array") && text.startsWith("["))) return text;
  try {
    return JSON.parse(text);
  } catch {
    const form = takes("object") ? 'names as {"old": "new"}' : 'a list as ["first", "second"]';
    throw new Error(`${sentenceCase(key)}: write ${form}.`);
  }
}
