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
    if value.startswith("["):
        return json.loads(value)
    return [part for part in value.split(",") if part]


Paths = Annotated[list[Path], NoDecode, BeforeValidator(_paths)]


class Settings(BaseSettings):
    """How this process finds the database, the queue and the store, and how patient it is."""

    model_config = SettingsConfigDict(env_prefix="CNNTUNE_", env_nested_delimiter="__", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: Path.home() / ".cnntune")
    """The folder for caches and logs and, unless URLs say otherwise, the database and the store. Left out, it is
    `~/.cnntune`.
    """
    database_url: SecretStr | None = None
    """`postgresql://user:password@host/name`, with `?sslmode=require` for TLS. Left out, it is SQLite in the home."""
    redis_url: SecretStr | None = None
    """`redis://` or `rediss://`, of Redis or Valkey. Left out, `run` and `serve` start a private one if one is
    installed, and else workers poll the database.
    """
    store_url: SecretStr | None = None
    """A folder, or `s3://bucket/prefix` in a bucket that exists. Left out, it is a folder in the home."""
    pool: str = "default"
    """Workers train only the searches that were submitted to an API of the same pool."""

    limits: Limits = Field(default_factory=Limits)
    data_roots: Paths = []
    """Folders on the server that a request may name as its data, separated by commas."""
    code: Paths = []
    """Python files, or folders of them, that specs may name. It is the same as `--code`."""
    cache_gb: PositiveFloat = 50
    """The most that a home keeps of packed sets from a remote store, and again of features and of decoded pictures."""
    weights: Path | None = None
    """A folder of weights as `NAME.safetensors`: the catalogue's, where there is no network, and your own. The API
    reads it, and a worker only for a hypermodel's backbone.
    """

    lease_seconds: PositiveFloat = 15
    """How long a silent worker keeps its trial. Use one value everywhere."""
    hang_seconds: PositiveFloat = 600
    """How long a trainer may go without finishing a step, or showing life in other work."""
    stop_seconds: PositiveFloat = 2
    """How long a worker may train on after SIGTERM, to finish its epoch. Allow ten seconds more before SIGKILL."""
    give_way_seconds: PositiveFloat = 20
    """How long a trial runs before it makes room for a search that has less than its share."""
    trainer_growth_mb: PositiveInt = 3000
    """A trainer that has grown by this much is replaced between trials."""
    trainer: str = "cnntune.worker.training.trainer:KerasTrainer"
    """`module:Class` of the trainer. Tests and benchmarks of scheduling name a scripted one."""
    log_format: Literal["text", "json"] = "text"
    """`json` gives `time`, `level`, `message`, and `worker`, `search` or `dataset` where known."""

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
        path = self.home.absolute().joinpath("cnntune.db").as_uri().removeprefix("file://")
        # SQLAlchemy undoes one level of escaping, and SQLite another.
        return f"sqlite:///file:{path.replace('%', '%25')}?uri=true"

    @property
    def store(self) -> str:
        if self.store_url:
            return self.store_url.get_secret_value()
        return str(self.home.absolute() / "store")

    @property
    def heartbeat_seconds(self) -> float:
        """A lease survives four missed heartbeats."""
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
        """The registered Python files, by the name that a spec uses."""
        files = []
        for path in self.code:
            files += sorted(path.glob("*.py")) if path.is_dir() else [path]
        return {file.name: file.resolve() for file in files}
