// Calls `refresh` again and again: never twice at once, and never in a hidden tab.

const AFTER_FAILURE_MS = 3000;
// The page shares its machine with training, so a slow refresh earns a longer rest.
const REST_PER_WORK = 4;
const LONGEST_REST_MS = 10_000;

/** `refresh` returns the milliseconds until it is wanted again, or nothing if never. */
export function startPolling(refresh, { onSuccess, onFailure }) {
  let timer;
  let running = false;
  let again = false;
  let stopped = false;

  async function run() {
    clearTimeout(timer);
    again = running;
    if (running || stopped || document.hidden) return;
    running = true;
    const started = performance.now();
    const pause = await attempt();
    running = false;
    const rest = Math.min((performance.now() - started) * REST_PER_WORK, LONGEST_REST_MS);
    if (again) run();
    else if (pause && !stopped) timer = setTimeout(run, Math.max(pause, rest));
  }

  async function attempt() {
    try {
      const pause = await refresh();
      if (!stopped) onSuccess();
      return pause;
    } catch (error) {
      if (!stopped) onFailure(error);
      return AFTER_FAILURE_MS;
    }
  }

  document.addEventListener("visibilitychange", run);
  run();
  return {
    now: run,
    stop() {
      stopped = true;
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", run);
    },
  };
}
