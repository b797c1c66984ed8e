// A parameter as an axis, on which values lie from 0 to 1.

import { value } from "../lib/format.js";

const MOST_TICKS = 8;

const inFull = (given) => (typeof given === "string" ? given : JSON.stringify(given));

/** `ticks` are `[position, text]`. `spacing` is the distance between neighbouring values, or 0 if they are many. */
export function dimensionOf(parameter, spec) {
  const { name } = parameter;
  const isResolution = resolutionNames(spec).includes(name);
  const show = isResolution ? resolution : value;
  const isUsedBy = (trial) => Object.hasOwn(trial.params, name);
  const { position, tickValues, spacing } =
    parameter.kind === "choice" ? choiceScale(parameter) : rangeScale(parameter);
  return {
    name,
    spacing,
    isUsedBy,
    show,
    showInFull: isResolution ? resolution : inFull,
    valueOf: (trial) => (isUsedBy(trial) ? trial.params[name] : undefined),
    positionOf: (trial) => position(trial.params[name]),
    ticks: tickValues.map((each) => [position(each), show(each)]),
  };
}

/** The parameters that give a backbone the size of its pictures. By default each has its backbone's name. */
function resolutionNames(spec) {
  return [spec.model?.backbone].flat().map((backbone) => backbone?.resolution?.name);
}

function resolution(side) {
  if (side === undefined) return value(side);
  return side === 0 ? "left out" : `${side} px`;
}

function choiceScale({ values }) {
  const ordered = values.every((each) => typeof each === "number") ? values.toSorted((a, b) => a - b) : values;
  const indices = new Map(ordered.map((each, index) => [JSON.stringify(each), index]));
  const spacing = 1 / Math.max(ordered.length - 1, 1);
  return {
    spacing,
    position: (given) => (ordered.length > 1 ? indices.get(JSON.stringify(given)) * spacing : 0.5),
    tickValues: ordered.filter((_, index) => index % Math.ceil(ordered.length / (2 * MOST_TICKS)) === 0),
  };
}

function rangeScale({ min, max, step, log }) {
  const scale = log ? Math.log : (number) => number;
  const position = (given) => (min === max ? 0.5 : (scale(given) - scale(min)) / (scale(max) - scale(min)));
  const steps = step ? Math.floor((max - min) / step + 1e-9) : Infinity;
  if (steps < MOST_TICKS) {
    const tickValues = Array.from({ length: steps + 1 }, (_, index) => min + index * step);
    return { position, tickValues, spacing: 1 / Math.max(steps, 1) };
  }
  const inner = log ? decades(min, max) : [0.25, 0.5, 0.75].map((share) => min + share * (max - min));
  const onStep = (number) => (step ? min + Math.round((number - min) / step) * step : number);
  const clear = inner.map(onStep).filter((number) => position(number) > 0.15 && position(number) < 0.85);
  if (!clear.length) clear.push(onStep(Math.sqrt(min * max)));
  return { position, tickValues: [min, ...clear, max], spacing: 0 };
}

function decades(min, max) {
  const first = Math.ceil(Math.log10(min));
  const all = Array.from({ length: Math.floor(Math.log10(max)) - first + 1 }, (_, index) => 10 ** (first + index));
  return all.filter((_, index) => index % Math.ceil(all.length / 5) === 0);
}
