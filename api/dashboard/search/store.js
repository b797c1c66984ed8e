// One search and its trials, kept up to date by revision.

import { linkWithOptions, go, option, setOption } from "../lib/address.js";
import { get } from "../lib/api.js";
import { dimensionOf } from "./dimensions.js";

const PAGE_SIZE = 5000;
export const BROKEN = ["diverged", "failed", "out_of_memory"];
let latest;

/** The last search stays in memory, so that moving between its pages loads nothing again. */
export function openSearch(id) {
  if (latest?.id !== id) latest = new Search(id);
  return latest;
}

class Search {
  status = null;
  /** By number. */
  trials = [];
  /** Those with a score, the best first. */
  ranked = [];
  /** Those that diverged, failed or ran out of memory. */
  broken = [];
  dimensions = [];
  #byNumber = new Map();
  #ranks = new Map();
  #revision = 0;
  #syncing = null;

  constructor(id) {
    this.id = id;
    this.path = `searches/${encodeURIComponent(id)}`;
  }

  /** A score times this is better when higher. */
  get sign() {
    return this.status.maximize ? 1 : -1;
  }

  /** The trials that the user ticked. */
  get picked() {
    return option("pick")
      .split(" ")
      .map((number) => this.trial(Number(number)))
      .filter(Boolean);
  }

  set picked(trials) {
    setOption("pick", trials.map((trial) => trial.number).join(" "));
  }

  trial = (number) => this.#byNumber.get(number);
  rankOf = (trial) => this.#ranks.get(trial.number);
  link = (page) => linkWithOptions(`/${this.path}${page ? `/${page}` : ""}`);
  openTrial = (number) => go(this.link(`trials/${number}`));

  /** Whether its score is within the validation data's noise of the winner's. */
  ties({ number, score }) {
    const { best, margin } = this.status;
    return (
      Number.isFinite(margin) && score !== null && number !== best?.number && Math.abs(score - best?.score) <= margin
    );
  }

  sync() {
    this.#syncing ??= this.#load().finally(() => (this.#syncing = null));
    return this.#syncing;
  }

  async #load() {
    const status = await get(this.path, { detail: "brief" });
    const changes = status.revision > this.#revision ? await this.#changes() : null;
    this.status = status;
    if (changes) this.#take(changes);
  }

  async #changes() {
    const query = { after: this.#revision, epochs: false, limit: PAGE_SIZE };
    const pages = [await get(`${this.path}/trials`, query)];
    while (pages.at(-1).next_cursor) {
      pages.push(await get(`${this.path}/trials`, { ...query, cursor: pages.at(-1).next_cursor }));
    }
    return { revision: pages[0].revision, trials: pages.flatMap((page) => page.items) };
  }

  #take({ revision, trials }) {
    this.#revision = revision;
    for (const trial of trials) this.#byNumber.set(trial.number, trial);
    this.trials = [...this.#byNumber.values()].sort((a, b) => a.number - b.number);
    // The server says which trial won: in a near-tie it may not have the top score.
    const isWinner = (trial) => Number(trial.number === this.status.best?.number);
    const order = (a, b) => isWinner(b) - isWinner(a) || this.sign * (b.score - a.score);
    this.ranked = this.trials.filter((trial) => trial.score !== null).sort(order);
    this.broken = this.trials.filter((trial) => BROKEN.includes(trial.state));
    this.#ranks = new Map(this.ranked.map((trial, index) => [trial.number, index + 1]));
    const all = (this.status.space?.parameters ?? []).map((parameter) => dimensionOf(parameter, this.status.spec));
    this.dimensions = all.filter((dimension) => this.trials.some(dimension.isUsedBy));
  }
}
