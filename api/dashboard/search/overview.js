import { chart } from "../charts/chart.js";
import { searchCurves } from "../charts/curves.js";
import { historyFigure } from "../charts/history.js";
import { card, columns, stack } from "../lib/widgets.js";
import { leaderboard } from "./leaderboard.js";

export function overviewTab(search, { redraw }) {
  const history = chart("Best score against time", { onPick: search.openTrial });
  const curves = chart("Learning curves", { onPick: search.openTrial });
  const board = leaderboard(search, redraw);
  return {
    node: stack(
      columns(card("Best score against time", null, history.node), card("Learning curves", null, curves.node)),
      card("Leaderboard", null, board.node),
    ),
    update() {
      board.show(search.trials);
      history.show((colors) => historyFigure(search, colors));
      curves.show((colors) => searchCurves(search, search.picked, colors));
    },
  };
}
