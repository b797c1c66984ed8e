"""Every setting, with its default. Each is a `CNNTUNE_*` environment variable."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from cnntune.spec.errors import SetupError
from cnntune.spec.limits import Limits


def _paths(value: Any) -> Any:
    """Separated by commas, or a JSON list."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.startswith("[") else [part for part in value.split(",") if part]


Paths = Annotated[list[Path], NoDecode, BeforeValidator(_paths)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CNNTUNE_", env_nested_delimiter="__", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: Path.home() / ".cnntune")
    """Holds caches and logs and, unless URLs say otherwise, the database and the store."""
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    """Without it, `run` and `serve` start a private Redis; with none installed, jobs come from the database."""
    store_url: SecretStr | None = None
    pool: str = "default"

    limits: Limits = Field(default_factory=Limits)
    data_roots: Paths = []
    """Folders on the server that a request may name as its data."""
    code: Paths = []
    """Python files, or folders of them, that a worker lets specs name."""
    cache_gb: PositiveFloat = 50
    """A worker's copies of packed sets from a remote store, and cached features."""
    weights: Path | None = None
    """A folder of weights as `NAME.safetensors`: the catalogue's, where there is no network, and the operator's own."""

    lease_seconds: PositiveFloat = 15
    """How long a silent worker keeps its trial. It renews five times in that span."""
    hang_seconds: PositiveFloat = 600
    """How long a trainer may go without finishing a step."""
    stop_seconds: PositiveFloat = 2
    """How long a worker that is told to stop may go on, to finish its epoch."""
    give_way_seconds: PositiveFloat = 20
    """How long a trial runs before it makes room for a search that has less than its share."""
    trainer_growth_mb: PositiveInt = 3000
    """A trainer that has grown by this much since it loaded is replaced."""
    trainer: str = "cnntune.worker.training.trainer:KerasTrainer"
    """Tests and benchmarks of scheduling name a scripted one."""
    log_format: Literal["text", "json"] = "text"

    @field_validator("code", "data_roots")
    @classmethod
    def _exist(cls, paths: list[Path]) -> list[Path]:
        for path in paths:
            if not path.exists():
                raise ValueError(f"{path} does not exist")
        return paths

    @field_validator("pool")
    @classmethod
    def _fits_the_queue(cls, pool: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_-]+", pool):
            raise ValueError(f"{pool!r} cannot name a pool. Use only a-z, A-Z, digits, - and _")
        return pool

    @classmethod
    def load(cls, **overrides: Any) -> "Settings":
        try:
            return cls(**{name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ")
            raise SetupError(f"CNNTUNE_{'__'.join(map(str, first['loc'])).upper()}: {cause}.") from None

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///file:{self.home.absolute().joinpath('cnntune.db').as_uri()[7:].replace('%', '%25')}?uri=true"

    @property
    def store(self) -> str:
        return self.store_url.get_secret_value() if self.store_url else str(self.home.absolute() / "store")

    @property
    def heartbeat_seconds(self) -> float:
        return self.lease_seconds / 5

    def environment(self) -> dict[str, str]:
        """For a child process. Secrets travel here, never on a command line."""
        values = {}
        for name, value in self:
            if isinstance(value, SecretStr):
                value = value.get_secret_value()
            elif isinstance(value, list):
                value = json.dumps([str(path.absolute()) for path in value])
            elif isinstance(value, Limits):
                value = value.model_dump_json()
            values[f"CNNTUNE_{name.upper()}"] = "" if value is None else str(value)
        return {**os.environ, **values}

    def code_files(self) -> dict[str, Path]:
        files = [file for path in self.code for file in (sorted(path.glob("*.py")) if path.is_dir() else [path])]
        return {file.name: file.resolve() for file in files}
