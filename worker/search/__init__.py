"""Policies: they decide what a search trains next. docs/reference/algorithms.md describes their behaviour.

From a free worker to a `Decision`, read in this order:

1. `worker/jobs/runner.py`: a free worker takes a job, asks for a decision, claims the chosen trial and trains it.
2. `worker/jobs/policy_runner.py`: turns the search's rows into a `Problem` and a `Situation`. Trials that were handed
   back, and the user's own starting points, go first and need no policy.
3. `policy.py`: the contract. `decide(situation)` gives a `Decision`: start a point, resume a trial, wait or finish.
4. `registry.py`: picks the policy that the spec's `search.algorithm` names.
5. `points.py` and `trials.py`: what all policies share, such as finding an untried point and comparing trials.
6. One policy. `genetic.py` is a short and complete example.

   auto/              the default: Bayesian optimisation over learning curves, by expected improvement per second
   pretrained/        `auto` where heads can be solved on a backbone's cached features: a linear model of the
                      error, and a two-step look-ahead
   grid.py            every point in order
   genetic.py         steady-state evolution
   population.py      population-based training (`pbt`)
   random_search.py, bayesian.py, hyperband.py      KerasTuner's oracles, driven through `oracles.py`

No policy trains anything, so all of them can be run on a simulated clock: see `tests/search/tasks.py`.
"""
