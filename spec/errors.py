"""The one exception tree, shared by the service and the SDK."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from cnntune.spec.base import Payload


class Fault(Payload):
    field: str
    """The place, such as `model.layers[0].filters`."""
    message: str
    """What is wrong, and how to mend it."""

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class CnntuneError(Exception):
    """The base of every error that cnntune raises on purpose."""


class InputError(CnntuneError):
    """A spec, a data set or an argument is wrong."""

    def __init__(self, message: str = "", field: str = "", *, faults: Sequence[Fault] = ()) -> None:
        self.faults = list(faults) or [Fault(field=field, message=message)]
        super().__init__("\n".join(map(str, self.faults)))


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
    return f"Choose from: {', '.join(sorted(by_folded.values()))}." if by_folded else "There are none."
