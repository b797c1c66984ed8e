"""`cnntune init`: the spec that `cnntune run DATA` would use, with comments."""

import shlex
from pathlib import Path

from cnntune.cli.checking import check_spec
from cnntune.cli.output.printing import say
from cnntune.client.specs import LocalSpec, load_spec
from cnntune.spec.errors import InputError
from cnntune.spec.network.layers.base import format_shape
from cnntune.spec.text.writing import write_yaml
from cnntune.spec.wire.payloads import CheckReport

_COMMENTS = {
    "dataset": "A path is relative to this file. Other keys here: validation, test, image_size, group_by.",
    "model": (
        "Keras' own layers and arguments. The input scaling and the output layer are added for you.\n"
        "Any value may be fixed, {values: [...]}, {min, max, step, log} or {ref: NAME}."
    ),
    "training": "Searched in the same way. Left out, it is Adam at 0.001, batches of 32 and 10 epochs.",
    "search": (
        "Whichever of max_trials, max_minutes and target comes first ends the search.\n"
        "start_with lists points to train first; {} is the middle of the space."
    ),
}
_BACKBONE_COMMENTS = {
    "model": (
        "Pretrained backbones side by side under one head; a resolution of 0 leaves one out. `scratch` competes."
    ),
    "training": "For fine-tuning. A linear head on frozen backbones is solved in one step.",
    "search": "Whichever of max_trials, max_minutes and target comes first ends the search.",
}


def write_starter_spec(
    data: str, minutes: float, template: str | None, out: Path, home: Path | None, *, from_scratch: bool = False
) -> None:
    """Has the defaults chosen for the data, and writes the complete spec to `out`, or prints it if that is `-`."""
    if out.exists():
        raise InputError(f"{out} exists. Remove it, or name another file.", "--out")
    local = load_spec({"dataset": data}, minutes=minutes)
    to_check = local
    if from_scratch or template:
        to_check = local.from_scratch()
    report = check_spec(to_check, home)
    if template:
        # The recipe is still the one chosen from the data.
        report = check_spec(load_spec({**report.spec, "model": {"template": template}}), home)
    if str(out) == "-":
        print(_commented(local, report, out), end="")
        return
    out.write_text(_commented(local, report, out), encoding="utf-8")
    say(f"Wrote {out}. Edit it if you like, then: cnntune run {shlex.quote(str(out))}")


def _commented(local: LocalSpec, report: CheckReport, destination: Path) -> str:
    document = local.as_written_in(destination.parent, report.spec)
    document["search"] = {**document["search"], "seed": 0}
    outputs = "numeric targets"
    if report.classes:
        outputs = f"{len(report.classes)} classes"
    parts = [f"# A search over {report.data.samples:,} samples of {format_shape(report.shape)}, with {outputs}.\n"]
    comments = _COMMENTS
    if "backbone" in document["model"]:
        comments = _COMMENTS | _BACKBONE_COMMENTS
    for section, comment in comments.items():
        if section in document:
            lines = "".join(f"# {line}\n" for line in comment.splitlines())
            parts.append(lines + write_yaml({section: document[section]}))
    return "\n".join(parts)
