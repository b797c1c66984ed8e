"""Finds the server and the search that a command means. The SDK loads only then, which keeps `--help` quick."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cnntune.client.client import Client
    from cnntune.client.search import Search


def connect(url: str | None) -> "Client":
    from cnntune.client.client import Client

    return Client(url)


def find_search(id_or_name: str, url: str | None) -> "Search":
    """The search with this id, or else the newest with this name."""
    from cnntune.spec.errors import NotFoundError, suggest

    client = connect(url)
    try:
        return client.search(client.search(id_or_name).status(brief=True).id)
    except NotFoundError as error:
        ids = {status.name: status.id for status in reversed(client.searches(brief=True))}
        if id_or_name not in ids:
            raise NotFoundError(f"{error} {suggest(id_or_name, ids)}") from None
        return client.search(ids[id_or_name])
