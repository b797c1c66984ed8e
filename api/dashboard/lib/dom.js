// Builds elements. Strings only ever become text nodes, so nothing that users wrote can become markup.

const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit"];
// The user's doing, not the data's.
const LEFT_ALONE = ["open", "aria-busy"];

export function h(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node[name] = value;
    else if (name === "style") for (const pair of Object.entries(value)) node.style.setProperty(...pair);
    else if (isPresent(value)) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...nodesOf(children));
  return node;
}

/** Makes `parent` hold `children`, changing only what differs, so that focus, scrolling and selected text survive. */
export function fill(parent, ...children) {
  const wanted = nodesOf(children);
  wanted.forEach((node, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(node);
    else if (present.nodeName === node.nodeName) reshape(present, node);
    else present.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function reshape(present, wanted) {
  if (present.nodeType === Node.TEXT_NODE) {
    if (present.data !== wanted.data) present.data = wanted.data;
    return;
  }
  for (const name of present.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && !LEFT_ALONE.includes(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (name === "style") present.style.cssText = value;
    else if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  for (const name of HANDLERS) present[name] = wanted[name];
  if (wanted.type === "checkbox") present.checked = wanted.checked;
  fill(present, ...wanted.childNodes);
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

function nodesOf(children) {
  const present = children.flat(Infinity).filter((child) => isPresent(child) && child !== "");
  return present.map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}
