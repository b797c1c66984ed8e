"""Runs the checkup for `cnntune doctor`. It takes a share, and the file to write the outcomes to as JSON."""

import json
import sys
from pathlib import Path
from typing import Any

from cnntune.runtime.hardware import Share
from cnntune.spec.errors import SetupError
from cnntune.worker.training.checkup.bench import Bench
from cnntune.worker.training.checkup.steps import STEPS


def run_steps(bench: Bench, out: Path) -> None:
    """Writes each step's `numbers`, its `error`, or why it was `skipped`, under the step's name."""
    outcomes: dict[str, dict[str, Any]] = {}
    for name, step in STEPS.items():
        # A fault in a CUDA library can abort the process, and then this is what remains.
        outcomes[name] = {"error": "The process ended in this step, so no later one ran."}
        out.write_text(json.dumps(outcomes), encoding="utf-8")
        try:
            outcomes[name] = {"numbers": step(bench)}
        except SetupError as error:
            outcomes[name] = {"skipped": str(error)}
        except Exception as error:
            outcomes[name] = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:300]}
    out.write_text(json.dumps(outcomes), encoding="utf-8")


if __name__ == "__main__":
    file = Path(sys.argv[2])
    run_steps(Bench(Share(**json.loads(sys.argv[1])), file.parent), file)
