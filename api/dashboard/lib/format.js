// Numbers, times and values as people read them.

import { serverNow } from "./api.js";

const NOTHING = "–";
const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const orNothing = (format) => (number) => (number === null || number === undefined ? NOTHING : format(number));

export const count = orNothing(whole.format);
export const compact = orNothing((number) => short.format(number).replace("B", "G"));
export const percent = orNothing((share) => `${(share * 100).toFixed(share > 0 && share < 0.01 ? 1 : 0)}%`);
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
export const shape = (sides) => sides.join(" × ");
export const words = (name) => name.replaceAll("_", " ");
export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export const score = orNothing((number) => {
  const size = Math.abs(number);
  return size && (size < 0.001 || size >= 1e5) ? number.toExponential(3) : number.toFixed(size < 100 ? 4 : 1);
});

export const duration = orNothing((seconds) => {
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)} s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  if (minutes < 60) return `${minutes} min ${Math.round(seconds) % 60} s`.replace(" 0 s", "");
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`.replace(" 0 min", "");
});

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), 4);
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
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
  const rounded = Number(given.toPrecision(3));
  return Math.abs(rounded) < 0.001 ? rounded.toExponential() : String(rounded);
}

const STOPPED_BY = { user: "stopped by a user", policy: "dropped by the policy", budget: "stopped by the budget" };

export const trialState = ({ state, stopped_by }) => STOPPED_BY[stopped_by] ?? words(state);
