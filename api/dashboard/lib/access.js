// What the server offers to this browser's token.

import { option, setOption } from "./address.js";
import { get, post, token } from "./api.js";

export const access = { role: "write", model_formats: [] };

export const isReadOnly = () => access.role === "read";

/** Trades a token, or the key in a printed link, for what this browser may keep. Throws if the server refuses it. */
export async function signIn(secret) {
  const answer = await post("sign-in", {}, { headers: { Authorization: `Bearer ${secret}` } });
  token.keep(answer.token);
}

/** The key leaves the address at once, so that it is neither bookmarked nor passed on with a link. */
async function signInByLink() {
  const key = option("key");
  if (!key) return;
  setOption("key", "");
  // An old link must not sign anyone out. Without a token, the page's first request leads to the sign-in page.
  await signIn(key).catch(() => {});
}

// A link that is opened in a tab of the dashboard changes only the part after the #, which loads nothing.
addEventListener("hashchange", () => option("key") && signInByLink().then(() => location.reload()));

export async function loadAccess() {
  await signInByLink();
  Object.assign(access, await get("access"));
}
