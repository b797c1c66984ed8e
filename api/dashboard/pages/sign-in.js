import { signIn } from "../lib/access.js";
import { token } from "../lib/api.js";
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

  async function submit() {
    try {
      await signIn(secret.value.trim());
    } catch (error) {
      throw error.status === 401 || /[^ -~]/.test(secret.value) ? new Error(REFUSED) : error;
    }
    location.reload();
  }

  const node = h(
    "form",
    { class: "card stack narrow", onsubmit: attempt(problems, submit) },
    h("h1", null, "Sign in"),
    wasRefused && notice("warning", "The server no longer takes the token that this browser had."),
    h(
      "p",
      { class: "note" },
      "If you started this server, open the link that it printed, or give the file “token” from its home. ",
      "For anyone else, its owner makes a token with ",
      h("code", null, "cnntune token create NAME"),
      ".",
    ),
    field("Token", secret),
    problems,
    h("button", { class: "primary" }, "Sign in"),
  );
  return { node };
}
