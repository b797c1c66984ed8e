"""How large a data set may be."""

from pydantic import BaseModel, ConfigDict, PositiveInt

from cnntune.spec.errors import TooLargeError

GIB = 2**30

LIMITS_PREFIX = "CNNTUNE_LIMITS__"


class Limits(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    upload_bytes: PositiveInt = 100 * GIB
    unpacked_bytes: PositiveInt = 250 * GIB
    """Holds for the files in a folder or archive, and again for the packed set."""
    files: PositiveInt = 5_000_000
    pixels: PositiveInt = 250_000_000
    """In one image."""

    def check(self, limit: str, amount: int, subject: str) -> None:
        allowed = getattr(self, limit)
        if amount > allowed:
            unit = limit.rpartition("_")[2]
            raise TooLargeError(
                f"{subject} is over the limit of {allowed:,} {unit}. "
                f"Use less data, or raise {LIMITS_PREFIX}{limit.upper()} on the server."
            )


DEFAULT_LIMITS = Limits()
