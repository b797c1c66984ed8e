"""What a poll costs the server, counted in round trips to the database."""

import asyncio

import pytest
from fastapi import Response

from cnntune.api.guard import Guard
from cnntune.models import tokens
from tests.counting import round_trips
from tests.seeding import evaluation, trial

REQUEST_THREADS = "AnyIO worker thread"


@pytest.mark.parametrize(
    ("poll", "statements"),
    [("?detail=brief", 1), ("", 2), ("/trials?after=50", 1), ("/trials?after=48&epochs=false", 2)],
)
def test_a_poll_takes_one_connection_and_few_statements(api, seeder, poll, statements):
    classes = list("abcdefgh")
    trials = [trial(number, 0.5, revision=number) for number in range(1, 51)]
    search_id = seeder.search(trials, evaluation(classes), classes=classes, revision=50)
    with round_trips(api.service.database, REQUEST_THREADS) as trips:
        assert api.get(f"/v1/searches/{search_id}{poll}").status_code == 200
    assert (trips.count("ping"), len(trips)) == (1, 1 + statements), trips


def test_waiting_requests_share_one_read_of_the_tokens(api):
    database = api.service.database
    headers = [(b"authorization", f"Bearer {tokens.create(database, 'pollers', 'read')}".encode())]
    guard = Guard(Response(), database, api.owner)
    codes = []

    async def send(message):
        codes.append(message.get("status"))

    async def ask_together():
        request = {"type": "http", "method": "GET", "path": "/v1/searches", "query_string": b"", "headers": headers}
        await asyncio.gather(*(guard(dict(request), None, send) for _ in range(20)))

    with round_trips(database, REQUEST_THREADS) as trips:
        asyncio.run(ask_together())
    assert codes.count(200) == 20
    assert trips.count("ping") == 1
