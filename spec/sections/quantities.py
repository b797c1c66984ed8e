"""The kinds of number that specs take."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _refuse_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"Should be a whole number, not {str(value).lower()}.")
    return value


NO_SWITCH = BeforeValidator(_refuse_switch)
"""For a count, where Pydantic would take true for 1."""

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Proportion = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
"""A share that cannot be the whole."""
