"""The parameters of a list that comes in pages."""

from typing import Annotated

from fastapi import Query

Limit = Annotated[int, Query(ge=1, le=5000)]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,12}\.[0-9]{1,12}_[0-9a-f]+$")]
