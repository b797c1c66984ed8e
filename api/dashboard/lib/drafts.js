// Specs that are written but not yet started. They outlive a reload, a step back and a sign-in.

const KEY = "cnntune.drafts";
const MOST_DRAFTS = 5;

/** Each is `{id, text, at}`, the newest first. */
export const drafts = () => JSON.parse(localStorage.getItem(KEY) ?? "[]");

const without = (id) => drafts().filter((draft) => draft.id !== id);

export function keepDraft(id, text) {
  const draft = { id, text, at: new Date().toISOString() };
  localStorage.setItem(KEY, JSON.stringify([draft, ...without(id)].slice(0, MOST_DRAFTS)));
}

export function forgetDraft(id) {
  localStorage.setItem(KEY, JSON.stringify(without(id)));
}
