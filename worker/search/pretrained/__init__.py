"""`auto` on a space of pretrained backbones: Bayesian optimisation with a strong prior and a two-step look-ahead.

Here a few long trials fill the budget, a frozen backbone's features are cached for later trials, and much is known
beforehand. So learning curves are not modelled, and every trial trains to its end. One decision goes like this:

1. `candidates.py`   A point is described by what it is: its backbones, its head, and the features that it needs.
2. `error_model.py`  The *surrogate* is a Bayesian regression of a model's log error on named effects, such as those of
   `prior.py`        resolution and fine-tuning. Their prior was fitted to recorded searches, and is in `effects.json`.
3. `durations.py`    The cost model predicts the seconds of a candidate's features, its training and its delivery.
4. `shortlist.py`    Hill climbing on the surrogate finds promising candidates, both quick and slow.
   `scratch.py`      Networks from scratch join them as one rival, within which the `auto` package chooses.
5. `lookahead.py`    The *acquisition function* values each by the expected improvement of the delivered model, if that
                     candidate runs next and then the best one that still fits in the time left.
6. `ranking.py`      Quick trials with a high value of information go first, then the highest values, then long shots.
7. `policy.py`       The first in that order starts.

Two cases come before all that. With no model yet, a small and safe one starts, after a still smaller *scout* if it
would keep the user waiting. And while a trial computes features, a free worker joins in, with another head on them.

Start reading at `PretrainedPolicy.decide`. Unless a module says otherwise its constants are judgements, and
`benchmarks/replay_photos.py` shows what changing one does. docs/reference/algorithms.md describes the behaviour.
"""
