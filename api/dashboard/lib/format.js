// Numbers, times and values as people read them.

import { serverNow } from "./api.js";

const NOTHING = "–";
const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const orNothing = (format) => (number) => (number === null || number === undefined ? NOTHING : format(number));

const toDigits = (number, digits) => Number(number.toPrecision(Math.min(digits, 17)));
const wholeDigits = (number) => Math.max(Math.floor(Math.log10(Math.abs(number))) + 1, 0);

export const count = orNothing(whole.format);
export const compact = orNothing((number) => short.format(number).replace("B", "G"));
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
export const shape = (sides) => sides.join(" × ");
export const words = (name) => name.replaceAll("_", " ");
export const sentenceCase = (name) => name.replace(/[_.]/g, " ").replace(/^./, (letter) => letter.toUpperCase());
export const task = (name) => (name === "multilabel" ? "multi-label" : name);
export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Only all is "100%", and only none is "0%". */
export const percent = orNothing((share) => {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share > 0.999 && share < 1) return ">99.9%";
  const isNearAnEnd = (share > 0 && share < 0.01) || (share > 0.99 && share < 1);
  return `${(share * 100).toFixed(isNearAnEnd ? 1 : 0)}%`;
});

export const score = orNothing((number) => {
  const size = Math.abs(number);
  if (size === 0) return number.toFixed(4);
  if (size < 0.0001 || size >= 1e12) return number.toExponential(3);
  if (size < 0.01) return number.toPrecision(3);
  if (size < 100) return number.toFixed(4);
  return size < 1e4 ? number.toFixed(2) : count(Math.round(number));
});

/** A target, or a model's answer for one: the seven digits that a model computes, and at least three decimals. */
export const amount = orNothing((number) => String(toDigits(number, Math.max(7, wholeDigits(number) + 3))));

/** "2 to 5", or only "2" where both ends read the same. */
export const span = (low, high, show) => [...new Set([show(low), show(high)])].join(" to ");

const METRIC_WORDS = new Map(
  Object.entries({ val: "validation", auc: "AUC", f1: "F1", mae: "MAE", mse: "MSE", rmse: "RMSE", r2: "R²" }),
);

/** `val_balanced_accuracy` is "validation balanced accuracy". */
export function metric(name) {
  const spoken = name.split("_").map((word) => METRIC_WORDS.get(word) ?? word);
  return spoken.join(" ");
}

export const duration = orNothing((seconds) => {
  if (seconds > 0 && seconds < 0.05) return "<0.1 s";
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)} s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  if (minutes < 60) return `${minutes} min ${Math.round(seconds) % 60} s`.replace(" 0 s", "");
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`.replace(" 0 min", "");
});

export function bytes(size) {
  const rounded = toDigits(size, 3);
  const power = Math.min(Math.floor(Math.log10(rounded || 1) / 3), 4);
  return `${toDigits(rounded / 1000 ** power, 3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function ago(time) {
  const minutes = Math.floor((serverNow() - Date.parse(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : moment(time);
}

/** A parameter's value. It is undefined where a trial did not use the parameter. */
export function value(given) {
  if (given === undefined) return NOTHING;
  if (typeof given === "string") return given;
  if (typeof given !== "number" || Number.isInteger(given)) return JSON.stringify(given);
  const rounded = toDigits(given, digitsThatMatter(given));
  return Math.abs(rounded) < 0.001 ? rounded.toExponential() : String(rounded);
}

/** Three, or more where those would make 1010 of 1007.3, or 1 of a momentum of 0.9995. */
function digitsThatMatter(number) {
  const leadingNines = number > 0.9 && number < 1 ? Math.floor(-Math.log10(1 - number)) : 0;
  return Math.max(3, wholeDigits(number) + 1, leadingNines + 2);
}

const STOPPED_BY = { user: "stopped by a user", policy: "dropped by the policy", budget: "stopped by the budget" };

export function trialState({ state, stopped_by, curve, profile }) {
  // The search never meant to train such a trial, so nothing cut it short.
  if (state === "stopped" && stopped_by !== "user" && !curve.length) {
    if (profile?.glance) return "only glanced at";
    if (profile?.inference_ms) return "only timed";
  }
  return STOPPED_BY[stopped_by] ?? words(state);
}
