"""A home is private to the account that uses it. So is its token, which that account's own requests carry."""

import os
import re
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from cnntune.spec.errors import InputError
from cnntune.spec.wire.greeting import TOKEN_FILE, TOKEN_PREFIX

_ROOT = 0
"""The superuser's user id."""
_OTHER_ACCOUNTS = stat.S_IRWXG | stat.S_IRWXO
_FOLDERS = ("cache", "runs", "scratch", "store")
# SQLite gives its journal the mode of the database.
_FILES = ("cnntune.db", "cnntune.log")


def prepare_home(home: Path) -> None:
    """Makes the folder if need be, and closes it to other accounts."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = home.stat()
        # The sticky bit marks a folder that all accounts share, such as /tmp.
        is_for_everyone = found.st_mode & stat.S_ISVTX
        is_ours = found.st_uid == os.geteuid()
        if not is_ours and _ROOT not in (found.st_uid, os.geteuid()):
            raise InputError(f"{home} belongs to another account. Choose a folder of your own.", "--home")
        if is_ours and not is_for_everyone:
            _make_private(home)
        else:
            _make_contents_private(home)
        (home / "runs").mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"{home} cannot be used: {error.strerror}. Choose another folder.", "--home") from None


def home_token(home: Path) -> str:
    """The home's token. One that is missing or damaged, or that other accounts could have read, is made anew."""
    file = home / TOKEN_FILE
    with FileLock(home / "runs" / "token.lock"):
        with suppress(FileNotFoundError):
            token = file.read_text(errors="replace").strip()
            # 32 random bytes are 43 characters of Base64.
            if re.fullmatch(rf"{TOKEN_PREFIX}[\w-]{{43}}", token) and not _is_exposed(file):
                return token
        token = TOKEN_PREFIX + secrets.token_urlsafe(32)
        file.unlink(missing_ok=True)
        file.touch(mode=0o600, exist_ok=False)
        file.write_text(token)
    return token


def _is_exposed(file: Path) -> bool:
    found = file.stat()
    return found.st_uid != os.geteuid() or bool(found.st_mode & _OTHER_ACCOUNTS)


def _make_private(path: Path) -> None:
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & _OTHER_ACCOUNTS:
        path.chmod(mode & ~_OTHER_ACCOUNTS)


def _make_contents_private(home: Path) -> None:
    """For a folder that is not ours to close, such as a container's volume."""
    for name in _FOLDERS:
        (home / name).mkdir(mode=0o700, exist_ok=True)
        _make_private(home / name)
    for name in _FILES:
        (home / name).touch(mode=0o600)
        _make_private(home / name)
