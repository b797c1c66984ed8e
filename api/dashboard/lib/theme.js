// Light or dark: the system's choice, until the user makes one.

import { isReport } from "./api.js";
import { h } from "./dom.js";

const system = matchMedia("(prefers-color-scheme: dark)");
// A file opened from disk may be refused storage.
let chosen = isReport ? null : localStorage.getItem("cnntune.theme");

export const isDark = () => (chosen ? chosen === "dark" : system.matches);

export function themeSwitch() {
  const button = h("button", { class: "quiet", onclick: toggle });

  function toggle() {
    chosen = isDark() ? "light" : "dark";
    if (!isReport) localStorage.setItem("cnntune.theme", chosen);
    apply();
  }

  function apply() {
    document.documentElement.style.colorScheme = isDark() ? "dark" : "light";
    button.textContent = isDark() ? "Light" : "Dark";
    button.ariaLabel = `${button.textContent} theme`;
    dispatchEvent(new Event("themechange"));
  }

  system.addEventListener("change", apply);
  apply();
  return button;
}
