// What tables show of a trial. `of` gives the value by which a column sorts and compares, and `shown` the text that
// the filter looks in.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge } from "../lib/widgets.js";
import { secondsOf } from "./clock.js";

export const trialLink = (search, { number }, label = number) =>
  h("a", { href: search.link(`trials/${number}`) }, label);

export function stateOf(trial) {
  const { state, progress } = trial;
  const share = progress?.steps > 0 && ` epoch ${progress.epoch}, ${format.percent(progress.step / progress.steps)}`;
  return [badge(state, format.trialState(trial)), share && h("small", null, share)];
}

function scoreOf(search, trial) {
  const spread = Number.isFinite(trial.spread) && h("small", null, ` ± ${format.score(trial.spread)}`);
  return [search.ties(trial) && "≈ ", h("b", null, format.score(trial.score)), spread];
}

export function ownColumns(search) {
  const number = (key, title, of, shown, cell = shown) => ({ key, title, of, shown, cell, numeric: true });
  const score = (trial) => format.score(trial.score);
  const weights = (trial) => trial.parameter_count || null;
  const epochs = (trial) => trial.curve.length;
  const seconds = (trial) => secondsOf(search, trial);
  return [
    number(
      "trial",
      "Trial",
      (trial) => trial.number,
      (trial) => String(trial.number),
      (trial) => trialLink(search, trial),
    ),
    number(
      "score",
      search.status.objective,
      (trial) => trial.score,
      score,
      (trial) => scoreOf(search, trial),
    ),
    { key: "state", title: "State", of: (trial) => format.words(trial.state), shown: format.trialState, cell: stateOf },
    number("epochs", "Epochs", epochs, (trial) => `${epochs(trial)} / ${trial.max_epochs}`),
    number("seconds", "Time", seconds, (trial) => format.duration(seconds(trial))),
    number("weights", "Weights", weights, (trial) => format.compact(weights(trial))),
  ];
}

export function parameterColumns(search) {
  return search.dimensions.map(({ name, valueOf, show }) => ({
    key: `params.${name}`,
    title: name,
    of: valueOf,
    shown: (trial) => show(valueOf(trial)),
    cell: (trial) => h("span", { title: JSON.stringify(valueOf(trial)) }, show(valueOf(trial))),
  }));
}
