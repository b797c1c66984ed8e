"""How large a data set may be."""

from pydantic import BaseModel, ConfigDict, PositiveInt

from cnntune.spec.errors import TooLargeError

GIB = 2**30

LIMITS_PREFIX = "CNNTUNE_LIMITS__"


class Limits(BaseModel):
    """The largest data set that a server takes."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    upload_bytes: PositiveInt = 100 * GIB
    """The size of one upload."""
    unpacked_bytes: PositiveInt = 250 * GIB
    """The size of the files in a folder or archive, and again of the packed set."""
    files: PositiveInt = 5_000_000
    """The number of files in a data set."""
    pixels: PositiveInt = 250_000_000
    """The pixels in one image. A larger one is skipped."""

    def check(self, limit: str, amount: int, subject: str) -> None:
        allowed = getattr(self, limit)
        if amount > allowed:
            unit = limit.rpartition("_")[2]
            raise TooLargeError(
                f"{subject} is over the limit of {allowed:,} {unit}. "
                f"Use less data, or raise {LIMITS_PREFIX}{limit.upper()} on the server."
            )


DEFAULT_LIMITS = Limits()
