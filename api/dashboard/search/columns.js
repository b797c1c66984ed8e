// What tables show of a trial. `of` gives the value by which a column sorts and filters.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge } from "../lib/widgets.js";

export const trialLink = (search, { number }, label = number) =>
  h("a", { href: search.link(`trials/${number}`) }, label);

export function stateOf({ state, progress }) {
  const share = progress && ` epoch ${progress.epoch}, ${format.percent(progress.step / progress.steps)}`;
  return [badge(state), share && h("small", null, share)];
}

export function ownColumns(search) {
  const number = (key, title, of, show) => ({ key, title, of, numeric: true, cell: (trial) => show(of(trial), trial) });
  return [
    number(
      "trial",
      "Trial",
      (trial) => trial.number,
      (_, trial) => trialLink(search, trial),
    ),
    number(
      "score",
      search.status.objective,
      (trial) => trial.score,
      (score) => h("b", null, format.score(score)),
    ),
    { key: "state", title: "State", of: (trial) => format.words(trial.state), cell: stateOf },
    number(
      "epochs",
      "Epochs",
      (trial) => trial.curve.length,
      (epochs, trial) => `${epochs} / ${trial.max_epochs}`,
    ),
    number("seconds", "Time", (trial) => trial.seconds, format.duration),
    number("weights", "Weights", (trial) => trial.parameter_count || null, format.compact),
  ];
}

export function parameterColumns(search) {
  return search.dimensions.map(({ name, valueOf }) => ({
    key: `params.${name}`,
    title: name,
    of: valueOf,
    cell: (trial) => h("span", { title: JSON.stringify(valueOf(trial)) }, format.value(valueOf(trial))),
  }));
}
