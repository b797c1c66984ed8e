"""The three secrets by which a server knows the account that started it."""

import ipaddress
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_ROOT = 0
_SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))


@dataclass(frozen=True, repr=False)
class Owner:
    """The account that started the server: its home, and the secrets that stand for it."""

    home: Path
    token: str
    """The file `token` in the home, for the SDK, the commands and curl."""
    link_key: str = field(default_factory=lambda: secrets.token_urlsafe(12))
    """The key in the printed link. A link may end up in a log or a browser's history, so it is good only for signing
    in.
    """
    session: str = field(default_factory=lambda: f"cnt_{secrets.token_urlsafe(32)}")
    """The token that a browser keeps. It ends with this server, since whoever has the port next can read it."""


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def may_be_another_account(client_port: int, server_port: int) -> bool:
    """Whether a loopback connection may be another account's. Only Linux tells; elsewhere the answer is no."""
    rows = []
    for table in _SOCKET_TABLES:
        with suppress(OSError):
            rows += [line.split() for line in table.read_text().splitlines()[1:]]
    accounts = set()
    for _, local, remote, _, _, _, _, account, *_ in rows:
        if local.endswith(f":{client_port:04X}") and remote.endswith(f":{server_port:04X}"):
            accounts.add(int(account))
    # Where the tables can be read, a connection that they do not list is not trusted.
    is_ours = bool(accounts) and accounts <= {os.geteuid(), _ROOT}
    return bool(rows) and not is_ours
