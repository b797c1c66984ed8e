"""The one exception tree, shared by the service and the SDK."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from cnntune.spec.base import Payload

# YAML reads such a word as itself. Anything else is written as JSON, which is YAML too.
_PLAIN_WORD = re.compile(r"(?!(?:true|false|null|yes|no|on|off)$)[a-z_][\w./-]*", re.IGNORECASE)


class Answer(Payload):
    """One answer to a question about the data.

    >>> Answer(label="The column grade", options={"label_column": "grade", "task": "regression"}).flags
    '--set label_column=grade --set task=regression'
    """

    label: str
    """A few plain words, for a button."""
    options: dict[str, Any]
    """The keys of the spec's `dataset` section that select it. They are added to those already given."""
    detail: str = ""
    """What it would give, such as "60 samples with 2 labels (cat, dog)"."""

    @property
    def flags(self) -> str:
        """The options as they are typed in a shell."""
        return " ".join(f"--set {shlex.quote(f'{key}={_as_yaml(value)}')}" for key, value in self.options.items())

    def __str__(self) -> str:
        heading = self.label
        if self.detail:
            heading += f": {self.detail}"
        return f"  {heading}\n      {self.flags}"


def _as_yaml(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if isinstance(value, str) and _PLAIN_WORD.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=False)


class Fault(Payload):
    """One thing that is wrong with some input, and where."""

    field: str
    """The place, such as `model.layers[0].filters`."""
    message: str
    """What is wrong, and how to mend it."""
    choices: list[Answer] = []
    """If there are any, the message is a question and these are its answers."""

    def __str__(self) -> str:
        heading = self.message
        if self.field:
            heading = f"{self.field}: {self.message}"
        return "\n".join([heading, *map(str, self.choices)])


class CnntuneError(Exception):
    """The base of every error that cnntune raises on purpose.

    Example:
        >>> try:
        ...     client.submit("pets.yaml").wait()
        ... except CnntuneError as error:
        ...     print(error)
    """


class InputError(CnntuneError):
    """A spec, a data set or an argument is wrong, or the data can be read in several ways.

    Args:
        message: What is wrong, and how to mend it.
        field: The place, such as `model.layers[0].filters`.
        choices: The answers, if the message is a question.
        faults: Several faults, in place of the other arguments.

    Attributes:
        faults: Each fault, with its `field` and its `message`.

    Example:
        >>> try:
        ...     client.upload_dataset("scans")
        ... except InputError as error:
        ...     client.upload_dataset("scans", **error.choices[0].options)
    """

    def __init__(
        self, message: str = "", field: str = "", *, choices: Sequence[Answer] = (), faults: Sequence[Fault] = ()
    ) -> None:
        self.faults = list(faults) or [Fault(field=field, message=message, choices=list(choices))]
        super().__init__("\n".join(map(str, self.faults)))

    @property
    def choices(self) -> list[Answer]:
        """The answers to choose from, if this is a question."""
        return [choice for fault in self.faults for choice in fault.choices]


class ImpossiblePointError(InputError):
    """This point cannot be built, though others in the space may."""


class TooLargeError(InputError):
    """An upload or a spec is over one of the stated limits."""


class NotFoundError(CnntuneError):
    """No such search, trial or data set."""


class ConflictError(CnntuneError):
    """The request does not fit the present state, such as resuming a cancelled search."""


class AccessError(CnntuneError):
    """The token is missing, wrong, or may only read."""


class UnavailableError(CnntuneError):
    """The server, or something it needs, does not answer now. Trying again may help."""


class DiskFullError(CnntuneError):
    """The server has no room for it. The same request works once there is."""


class SearchFailedError(CnntuneError):
    """The search ended without a model."""


class WaitTimeoutError(CnntuneError, TimeoutError):
    """The search had not ended in the time given. It goes on."""


class SetupError(CnntuneError):
    """The installation or its settings cannot do what was asked."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that names the valid words nearest to a wrong one."""
    by_folded = {name.casefold(): name for name in valid}
    nearest = get_close_matches(word.casefold(), by_folded, n=3, cutoff=0.6)
    if nearest:
        return f"Did you mean {' or '.join(by_folded[name] for name in nearest)}?"
    if not by_folded:
        return "There are none."
    return f"Choose from: {', '.join(sorted(by_folded.values()))}."
