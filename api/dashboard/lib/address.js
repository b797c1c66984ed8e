// The address holds the page and the user's sorting, filter and selection, so that every view has a link.

const parts = () => location.hash.slice(1).split(/\?(.*)/);

export const segments = () => parts()[0].split("/").filter(Boolean);

export const option = (name) => new URLSearchParams(parts()[1]).get(name) ?? "";

export function setOption(name, value) {
  const [path, query] = parts();
  const options = new URLSearchParams(query);
  if (value) options.set(name, value);
  else options.delete(name);
  history.replaceState(null, "", `#${path || "/"}${options.size ? `?${options}` : ""}`);
}

/** A link that takes the present options along. */
export const linkWithOptions = (path) => `#${path}${parts()[1] ? `?${parts()[1]}` : ""}`;

export function go(link) {
  location.hash = link;
}
