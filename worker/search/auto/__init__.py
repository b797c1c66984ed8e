"""`auto`: multi-fidelity Bayesian optimisation, which trains whatever has the highest expected improvement per second.

A trial's *fidelity* is how long it has trained: one epoch at the lowest, and its full length at the highest. Trials
train in *looks*, runs of a few epochs after which they pause and compete again, as in freeze-thaw optimisation
(Swersky et al., 2014). So each decision weighs all paused trials against about a hundred new points:

1. `encoding.py`        Each point becomes a row of numbers: its parameters, and the size of its model.
2. `history.py`         The trials so far are gathered, with those of an earlier search.
3. `surrogate_data.py`  A bounded number of their scores is chosen, and warped so that the good ones lie further apart.
4. `surrogate.py`       The *surrogate* is fitted to those. It forecasts any point's score at any fidelity, and is the
                        Gaussian process of `gaussian_process.py`, which starts from the beliefs in `prior.py`.
5. `costs.py`           A regression predicts each point's seconds an epoch,
   `risks.py`           and another its chance of not diverging, failing or running out of memory.
6. `candidates.py`      New points are drawn, half of them anywhere and half near the best trials.
7. `acquisition.py`     The *acquisition function* rates each new point and each paused trial, and picks the length of
                        its next look. The rate is the expected improvement per second, from `improvement.py`.
8. `policy.py`          The best new point starts, unless a paused trial rates higher. Paused trials get a bonus in
                        that comparison, and the leader a larger one, so that good models are finished early.

The prior knows a learning rate only by its name, which must hold `learning_rate` or `lr`.

The first three trials are *scouts*. With no scores to fit, they are chosen to be cheap, plausible and far apart. On a
large data set they are then made smaller, until an epoch is quick.

Start reading at `AutoPolicy.decide`. The constants are judgements: `benchmarks/replay.py` and
`benchmarks/replay_start.py` show what changing one does. docs/reference/algorithms.md describes the behaviour.
"""
