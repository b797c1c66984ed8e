"""No request gets a 5xx. On PostgreSQL, which refuses more values than SQLite does."""

import json

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.scripted import scripted_spec

ODD_TEXTS = ["\0", "\ud800", "a" * 9000, "../..", "%", "builtin:\0", "stored:\0", "/\0", "sha256:\ud800"]


def test_schemathesis_finds_no_server_error(fleet, client):
    search = client.submit(scripted_spec()).wait(60)
    real = {"search_id": search.id, "dataset_id": search.status().dataset_id, "number": 1, "index": 0}
    http = fleet.http()
    schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
    operations = sorted((each.ok() for each in schema.get_all_operations()), key=lambda each: each.method == "delete")
    statuses, reached_the_model = set(), set()
    for operation in operations:
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode])

        @settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(cases, st.booleans())
        def ask(case, about_real_things):
            if about_real_things and case.path_parameters and case.operation.label not in reached_the_model:
                case.path_parameters = {name: real.get(name, value) for name, value in case.path_parameters.items()}
            # A conversion first loads TensorFlow.
            answer = case.call(fleet.apis[0].url, headers={"Authorization": f"Bearer {fleet.token}"}, timeout=120)
            statuses.add(answer.status_code)
            # Each further request would load TensorFlow again, only to refuse the scripted model in the same way.
            if b"is not a model from cnntune" in answer.content:
                reached_the_model.add(case.operation.label)
            assert answer.status_code < 500, case.as_curl_command()

        ask()
    assert {200, 404, 422} <= statuses


@pytest.mark.parametrize("place", ["name", "dataset", "start_from", "key"])
def test_odd_text_in_a_spec_is_no_server_error(fleet, place):
    http = fleet.http()
    for text in ODD_TEXTS:
        spec = {
            "name": scripted_spec(text),
            "dataset": scripted_spec() | {"dataset": text},
            "start_from": scripted_spec(start_from=text),
            "key": scripted_spec() | {"dataset": {"source": "builtin:digits", text: text}},
        }[place]
        answer = http.post("/v1/searches", content=json.dumps(spec))
        assert answer.status_code < 500, (ascii(text[:20]), answer.text)
