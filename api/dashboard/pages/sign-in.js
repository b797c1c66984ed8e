import { get, token } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { setTitle } from "../lib/shell.js";
import { attempt, field, notice, problemSlot } from "../lib/widgets.js";

const REFUSED = "The server does not take this token. It may be mistyped or revoked.";

export function signInPage() {
  setTitle("Sign in");
  const wasRefused = Boolean(token.value);
  token.forget();
  const problems = problemSlot();
  const secret = h("input", { type: "password", required: true, autofocus: true, autocomplete: "current-password" });

  async function signIn() {
    token.keep(secret.value.trim());
    try {
      await get("workers");
    } catch (error) {
      token.forget();
      throw error.status === 401 || /[^ -~]/.test(secret.value) ? new Error(REFUSED) : error;
    }
    location.reload();
  }

  const node = h(
    "form",
    { class: "card stack narrow", onsubmit: attempt(problems, signIn) },
    h("h1", null, "Sign in"),
    wasRefused && notice("warning", "The server no longer takes the token that this browser had."),
    h(
      "p",
      { class: "note" },
      "This server needs a token. Its operator makes one with ",
      h("code", null, "cnntune token create NAME"),
      ".",
    ),
    field("Token", secret),
    problems,
    h("button", { class: "primary" }, "Sign in"),
  );
  return { node };
}
