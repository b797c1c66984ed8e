"""A trainer that needs no TensorFlow, for tests and benchmarks of scheduling.

A search's name is its script: `key=value` words, such as "epoch_seconds=0.5 fault=crash fault_epoch=2".

epoch_seconds  how long an epoch takes (0.01)
state_kb       the size of a checkpoint (0)
fault          crash, hang, error, fatal, diverge, out_of_memory or disk_full; grow, which only leaks 200 MB; or
               memory_kill, which plays the kernel until the trial has been killed twice
fault_epoch    the epoch in which it strikes (1)
fault_units    it strikes only in trials with this value of the parameter `units`
fault_refit    with any value: it strikes only in a refit
fault_once     a file: the fault strikes only while that does not exist, and creates it
fault_while    a file: the fault strikes only while that exists
slow           discovery, measure or export: it takes `slow_seconds` (3600), and shows life meanwhile
ruined_units   the trial with this value of `units` scores 0.1 as integers
needs          a file in a worker's cache that stands for the user's code: without it, the worker cannot load that
"""

import errno
import json
import os
import random
import resource
import signal
import time
import zipfile
from pathlib import Path

import numpy as np

from cnntune.spec.errors import SetupError
from cnntune.spec.footprint import Footprint, ModelSize, Pace
from cnntune.spec.language.space import Range, Space, point_key
from cnntune.spec.wire.reports import Evaluation, Profile
from cnntune.worker.contract import (
    CodeError,
    DivergedError,
    EpochReport,
    FatalSearchError,
    OutOfMemoryError,
    Review,
    Selection,
)

TRAINER = "tests.scripted:ScriptedTrainer"
MEMORY_KILLS = "memory-kills"


def scripted_spec(script="quick", *, epochs=3, units=1000, **search):
    """A grid loads no TensorFlow and trains every trial whole."""
    return {
        "name": script,
        "dataset": "builtin:digits",
        "model": {"layers": [{"type": "Dense", "units": {"min": 11, "max": 10 + units, "name": "units"}}]},
        "training": {"epochs": epochs},
        "search": {"algorithm": "grid", "max_trials": 3, "seed": 0, **search},
    }


def scripted_hypermodel(script, **options):
    """The file is never read, but the server must know of it."""
    return scripted_spec(script, **options) | {"model": {"hypermodel": "scripted.py:build"}}


def scripted_score(params, epoch):
    return random.Random(point_key(params)).uniform(0.5, 1) * (1 - 0.5**epoch)


class ScriptedTrainer:
    def __init__(self, workspace):
        if workspace.share.gpu is not None and (cause := os.environ.get("SCRIPTED_GPU_FAULT")):
            raise SetupError(cause)
        self.device = "scripted" if workspace.share.gpu is None else "scripted GPU"
        self._leaked = []
        self._cache = workspace.cache
        self._show_life = workspace.show_life

    def discover_space(self, plan):
        self._begin("discovery", plan)
        return Space(parameters=(Range(name="units", min=11, max=20, step=1),))

    def measure(self, plan, params):
        self._begin("measure", plan)
        return ModelSize(params["units"], params["units"])

    def train(self, assignment, state, monitor):
        script = self._begin("training", assignment.plan)
        seconds = float(script.get("epoch_seconds", 0.01))
        steps = max(round(seconds / 0.1), 1)
        last = assignment.plan.recipe(assignment.params).epochs
        for epoch in range(int(state["epoch"]) + 1 if state else 1, last + 1):
            self._maybe_fail(script, assignment, epoch)
            started = time.monotonic()
            for step in range(1, steps + 1):
                # To a deadline: on a busy machine, late wake-ups would add up to a longer epoch.
                time.sleep(max(started + seconds * step / steps - time.monotonic(), 0))
                if not monitor.on_steps(step, steps, 1000.0):
                    return False
            score = scripted_score(assignment.params, epoch) - 0.01 * (assignment.fold or 0)
            arrays = {"epoch": np.array(epoch), "ballast": np.zeros(int(script.get("state_kb", 0)) << 10, np.uint8)}
            metrics = {"val_accuracy": score, "val_average_precision": score, "val_loss": 1 - score}
            profile = Profile(samples_per_second=1000.0, inference_ms=assignment.params.get("units", 1) / 100)
            if not monitor.on_epoch(EpochReport(epoch, seconds, metrics, profile, arrays.copy, arrays.copy)):
                return epoch == last
        return True

    def choose(self, candidates, allowed):
        members = [0]
        for place, fits in enumerate(candidates):
            members += [place] if place and fits and allowed([*members, place]) else []
        return Selection(tuple(members), {}, None)

    def export(self, assignment, weights, path, *, evaluate, others=(), thresholds=None):
        path.with_name("draft").touch()
        self._begin("export", assignment.plan)
        score = scripted_score(assignment.params, int(weights["epoch"]))
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("score", repr(score))
            models = [assignment, *(other.assignment for other in others)]
            archive.writestr("models", json.dumps([[each.params, each.fold, each.refit] for each in models]))
        return Evaluation(samples=1, score=score, interval=(0, 1), metrics={}) if evaluate else None

    def review(self, winner, frozen, keras_file):
        return Review()

    def pace(self, deploy):
        return Pace()

    def write_file(self, assignment, keras_file, out):
        """A file has 0.1 MB for each of its `units`, far more than was predicted."""
        units = assignment.params.get("units", 1)
        out.write_text(json.dumps(assignment.params).ljust(units * 10**5))
        return Footprint(units / 10, 0.1)

    def validate_file(self, trained, file):
        params, script = trained.assignment.params, self._begin("validation", trained.assignment.plan)
        score = scripted_score(params, int(trained.weights["epoch"]))
        return score, 0.1 if str(params.get("units")) == script.get("ruined_units") else score

    def evaluate_file(self, members, file, thresholds):
        return Evaluation(samples=1, score=0.25, interval=(0, 1), metrics={})

    def _begin(self, work, plan):
        script = dict(word.split("=") for word in (plan.spec.name or "").split() if "=" in word)
        if "needs" in script and not (self._cache / script["needs"]).exists():
            raise CodeError(f"{script['needs']} is missing.")
        if script.get("slow") == work:
            (self._cache / f"slow-{work}").touch()
            deadline = time.monotonic() + float(script.get("slow_seconds", 3600))
            while time.monotonic() < deadline:
                self._show_life()
                time.sleep(0.1)
        return script

    def _maybe_fail(self, script, assignment, epoch):
        if "fault" not in script or epoch != int(script.get("fault_epoch", 1)):
            return
        if "fault_units" in script and assignment.params["units"] != int(script["fault_units"]):
            return
        if "fault_refit" in script and not assignment.refit:
            return
        if "fault_while" in script and not Path(script["fault_while"]).exists():
            return
        if "fault_once" in script:
            if Path(script["fault_once"]).exists():
                return
            Path(script["fault_once"]).touch()
        self._fail(script["fault"], assignment)

    def _fail(self, fault, assignment):
        print("about to", fault)
        match fault:
            case "crash":
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                os.kill(os.getpid(), signal.SIGSEGV)
            case "memory_kill":
                if assignment.memory_kills < 2:
                    with (self._cache / MEMORY_KILLS).open("a") as tally:
                        tally.write("|")
                    os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                time.sleep(3600)
            case "fatal":
                raise FatalSearchError("The labels are upside down.")
            case "disk_full":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            case "grow":
                self._leaked.append(np.ones(200 << 20, np.uint8))
            case _:
                raise {"error": ValueError, "diverge": DivergedError, "out_of_memory": OutOfMemoryError}[fault](fault)
