"""A search with many classes costs only those who ask for its matrix."""

import json
import tracemalloc

import anyio
import numpy as np
import pytest

from cnntune import Client
from cnntune.api.statuses import status_answer
from cnntune.models.queries import search_row
from tests.seeding import evaluation, trial


def finished(seeder, count):
    classes = [f"class {index}" for index in range(count)]
    return seeder.search([trial(1, 0.9)], evaluation(classes), classes=classes)


@pytest.mark.parametrize("count", [10, 1030], ids=["whole", "streamed"])
def test_the_dense_matrix_is_the_same_by_every_way(api, seeder, count):
    search_id = finished(seeder, count)
    matrix = 3 * np.eye(count, dtype=int)
    matrix[7, 3] = 5
    status = api.get(f"/v1/searches/{search_id}").json()
    assert status["test"]["confusion_matrix"] == matrix.tolist()
    assert api.get("/v1/searches", params={"matching": search_id}).json() == {"items": [status], "next_cursor": None}
    search = Client(api.url).search(search_id)
    assert search.status().test.confusion_matrix == tuple(map(tuple, matrix.tolist()))
    assert {key: value for key, value in search.record().items() if key != "trials"} == status


def test_five_thousand_classes_leave_the_row_and_the_polls_small(api, seeder):
    search_id = finished(seeder, 5000)
    sizes = []
    with seeder.database.read() as session:
        assert len(json.dumps(search_row(session, search_id).test)) < 200
    client = Client(api.url, progress=False)
    client._connection._http.event_hooks["response"] = [lambda response: sizes.append(len(response.read()))]
    assert client.search(search_id).wait().best.number == 1
    assert search_id in [status.id for status in client.searches(brief=True)]
    assert max(sizes) < 100_000

    async def drain():
        return [len(chunk) async for chunk in status_answer(api.service, search_id, "full").body_iterator]

    tracemalloc.start()
    chunks = anyio.run(drain)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(chunks) > 50e6 > 2 * peak


def test_mistakes_are_a_table_whose_text_stays_text(api, seeder):
    table = api.get(f"/v1/searches/{finished(seeder, 10)}/mistakes.csv").text
    assert table.splitlines() == ["source,sample,label,predicted,confidence", "'=7/a.png,7,class 7,class 3,1.0"]
