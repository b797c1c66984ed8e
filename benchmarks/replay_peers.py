"""Other tools' algorithms, behind the policies' interface so that they run on the same clock and tables."""

from bisect import insort
from collections import defaultdict
from random import Random

from cnntune.spec.states import TrialState
from cnntune.worker.search.policy import Decision, Resume, Start


class RandomSearch:
    def __init__(self, task):
        self.problem = task.problem
        self.random = Random(task.problem.seed)

    def decide(self, situation):
        params = self.problem.space.sample(self.random)
        return Decision(Start(params, self.problem.estimate(params).epochs))


class Asha(RandomSearch):
    """Asynchronous successive halving, for one worker: rungs at 1, 3, 9... epochs, and the best third goes on."""

    def __init__(self, task):
        super().__init__(task)
        self.rungs = defaultdict(list)
        self.current = None

    def decide(self, situation):
        if self.current and (trial := situation.trials[self.current - 1]).state is TrialState.PAUSED:
            insort(self.rungs[len(trial.curve)], (-max(trial.curve), trial.number))
        for rung, ranked in sorted(self.rungs.items(), reverse=True):
            for _, self.current in ranked[: len(ranked) // 3]:
                trial = situation.trials[self.current - 1]
                if len(trial.curve) == rung and trial.state is TrialState.PAUSED:
                    return Decision(Resume(trial.number, min(3 * rung, self.problem.estimate(trial.params).epochs)))
        self.current = len(situation.trials) + 1
        return Decision(Start(self.problem.space.sample(self.random), 1))


class KerasTunerHyperband:
    """A live oracle, for one worker. Promotions resume with nothing lost, which flatters it."""

    def __init__(self, task):
        import keras_tuner

        self.problem = task.problem
        space = keras_tuner.HyperParameters()
        for parameter in self.problem.space.parameters:
            space.Float(parameter.name, 0, 1)
        self.oracle = keras_tuner.oracles.HyperbandOracle(
            keras_tuner.Objective("score", "max"),
            max_epochs=task.max_epochs,
            hyperband_iterations=None,
            seed=Random(self.problem.seed).randrange(1, 2**31),
            hyperparameters=space,
            max_consecutive_failed_trials=10**9,
        )
        self.oracle.save = self.oracle._save_trial = lambda *_: None
        self.oracle.verbose = 0
        self.numbers = {}
        self.current = None

    def decide(self, situation):
        while True:
            if self.current:
                self._report(situation.trials[self.numbers[self.current.trial_id] - 1])
            self.current = self.oracle.create_trial("worker")
            values = self.current.hyperparameters.values
            params = self.problem.space.point(
                lambda parameter, values=values: parameter.from_unit(values[parameter.name])
            )
            until = min(values["tuner/epochs"], self.problem.estimate(params).epochs)
            number = self.numbers.get(values.get("tuner/trial_id"), len(situation.trials) + 1)
            self.numbers[self.current.trial_id] = number
            if number > len(situation.trials):
                return Decision(Start(params, until))
            if situation.trials[number - 1].state is TrialState.PAUSED:
                return Decision(Resume(number, until))

    def _report(self, trial):
        self.oracle.update_trial(self.current.trial_id, {"score": 0 if trial.state.broken else max(trial.curve)})
        self.current.status = "COMPLETED"
        self.oracle.end_trial(self.current)


class Optuna:
    """TPE with a pruner, for one worker. It is asked after each epoch whether to go on."""

    def __init__(self, task, pruner):
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.problem, self.states = task.problem, optuna.trial.TrialState
        pruners = {
            "hyperband": optuna.pruners.HyperbandPruner(min_resource=1, max_resource=task.max_epochs),
            "median": optuna.pruners.MedianPruner(n_warmup_steps=task.max_epochs // 10),
        }
        self.study = optuna.create_study(
            study_name=f"seed-{self.problem.seed}",
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=self.problem.seed),
            pruner=pruners[pruner],
        )
        self.current = None

    def decide(self, situation):
        drop = []
        if situation.trials:
            trial = situation.trials[-1]
            if trial.state is TrialState.PAUSED:
                self.current.report(trial.curve[-1], len(trial.curve))
                if not self.current.should_prune():
                    return Decision(Resume(trial.number, len(trial.curve) + 1))
                self.study.tell(self.current, state=self.states.PRUNED)
                drop = [trial.number]
            else:
                # A low score teaches TPE more than a failure, which it ignores.
                self.study.tell(self.current, 0 if trial.state.broken else max(trial.curve))
        self.current = self.study.ask()
        params = self.problem.space.point(lambda p: p.from_unit(self.current.suggest_float(p.name, 0, 1)))
        return Decision(Start(params, 1), drop)
