"""The routes as curl meets them."""

import csv
import io
import json
import shutil

import pytest

from tests.scripted import scripted_spec
from tests.servers import eventually
from tests.service.conftest import npz


@pytest.fixture
def http(scripted_server, client):
    with scripted_server.http() as session:
        yield session


def finish(http, search_id):
    eventually(lambda: http.get(f"/v1/searches/{search_id}").json()["finished_at"])
    return http.get(f"/v1/searches/{search_id}").json()


def test_from_upload_to_download_to_deletion(http, scripted_server):
    stored = http.post("/v1/datasets?name=noise", content=npz()).json()
    assert (stored["samples"], stored["shape"], stored["classes"]) == (60, [8, 8, 1], {"0": 20, "1": 20, "2": 20})
    text = "dataset: noise\nmodel: {layers: [{type: Dense, units: {values: [4, 5]}}]}\nsearch: {algorithm: grid}"
    search = finish(http, http.post("/v1/searches", content=text).json()["id"])
    assert (search["state"], search["stop_reason"], search["classes"]) == ("completed", "exhausted", ["0", "1", "2"])
    path = f"/v1/searches/{search['id']}"
    trials = http.get(f"{path}/trials").json()["items"]
    assert [len(trial["epochs"]) for trial in trials] == [10, 10]
    assert search["best"]["score"] == max(trial["score"] for trial in trials) == search["test"]["score"]
    assert http.get(f"{path}/model").content.startswith(b"PK")
    assert http.delete("/v1/datasets/noise").status_code == 409
    assert [http.delete(path).status_code, http.delete("/v1/datasets/noise").status_code] == [204, 204]
    assert not [
        file for file in scripted_server.home.glob("store/*/*") if file.name.startswith((search["id"], stored["id"]))
    ]


def test_health_names_the_queue(http):
    assert {"status": "ok", "queue": "redis", "database": "sqlite"}.items() <= http.get("/healthz").json().items()
    eventually(lambda: [worker["device"] for worker in http.get("/v1/workers").json()["items"]] == ["scripted"] * 2)
    assert 'cnntune_workers{state="starting"} 0.0' in http.get("/metrics").text
    assert "Conv2D" in http.get("/v1/spec/schema.json").json()["$defs"]


def test_the_same_content_is_one_data_set_under_both_names(http):
    first, second = (http.post("/v1/datasets", params={"name": name}, content=npz(1)).json() for name in ("a", "b/c"))
    assert first["id"] == second["id"] == http.get("/v1/datasets/a").json()["id"]


def test_polls_and_pages(http):
    search = finish(http, http.post("/v1/searches", json=scripted_spec(max_trials=5)).json()["id"])
    path = f"/v1/searches/{search['id']}/trials"
    first = http.get(path, params={"limit": 3}).json()
    second = http.get(path, params={"limit": 3, "cursor": first["next_cursor"]}).json()
    assert [trial["number"] for trial in first["items"] + second["items"]] == [1, 2, 3, 4, 5]
    assert second["next_cursor"] is None
    assert http.get(path, params={"after": first["revision"]}).json()["items"] == []
    newer = http.post("/v1/searches", json=scripted_spec()).json()
    page = http.get("/v1/searches?limit=1").json()
    older = http.get("/v1/searches", params={"limit": 1, "cursor": page["next_cursor"]}).json()
    assert [page["items"][0]["id"], older["items"][0]["id"]] == [newer["id"], search["id"]]


def test_an_idempotency_key_submits_once(http):
    def submit(spec):
        return http.post("/v1/searches", json=spec, headers={"Idempotency-Key": "once"})

    assert submit(scripted_spec()).json()["id"] == submit(scripted_spec()).json()["id"]
    assert submit(scripted_spec(max_trials=4)).status_code == 409


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "field"),
    [
        ("POST", "/v1/searches", '{"dataset": "builtin:digits", "search": {"seeds": 1}}', 422, "search.seeds"),
        ("POST", "/v1/searches", "dataset: nowhere", 422, "dataset.source"),
        ("POST", "/v1/searches", "dataset: /etc", 422, "dataset.source"),
        ("POST", "/v1/searches", "{dataset: 'builtin:digits', model: {hypermodel: 'a.py:b'}}", 422, "model.hypermodel"),
        ("POST", "/v1/searches/check", "dataset: [", 422, "line 2, column 1"),
        ("POST", "/v1/searches", "#" * 300_000, 413, ""),
        ("POST", "/v1/datasets", "", 422, "body"),
        ("POST", "/v1/datasets", "not an archive", 422, ""),
        ("POST", "/v1/searches/x/extend", '{"max_trials": 0}', 422, "max_trials"),
        ("GET", "/v1/searches?limit=0", None, 422, "limit"),
        ("GET", "/v1/searches/none", None, 404, None),
    ],
    ids=lambda value: str(value)[:24],
)
def test_errors_are_problem_documents(http, method, path, body, status, field):
    response = http.request(method, path, content=body, headers={"Content-Type": "application/json"})
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert [fault["field"] for fault in response.json()["errors"]] == ([] if field is None else [field])


def test_an_upload_over_the_limit_is_refused_and_leaves_nothing(http, scripted_server):
    response = http.post("/v1/datasets", content=iter([bytes(1 << 20)] * 21))
    assert response.status_code == 413
    assert "CNNTUNE_LIMITS__UPLOAD_BYTES" in response.json()["detail"]
    assert not [file for file in scripted_server.home.glob("store/scratch/*") if file.stat().st_size > 1 << 20]


def test_the_server_reads_paths_only_under_its_roots(http, scripted_server, tmp_path):
    inside = scripted_server.data_root / "inside.npz"
    inside.write_bytes(npz(2))
    outside = shutil.copy(inside, tmp_path / "outside.npz")
    (scripted_server.data_root / "link.npz").symlink_to(outside)
    paths = [inside, outside, scripted_server.data_root / "link.npz", f"{scripted_server.data_root}/../..{outside}"]
    statuses = [http.post("/v1/searches/check", json={"dataset": str(path)}).status_code for path in paths]
    assert statuses == [200, 422, 422, 422]


def test_names_stay_text_in_the_spreadsheet(http):
    spec = scripted_spec(max_trials=1)
    spec["model"]["layers"] = [{"one_of": {"=1+1": []}, "name": "@cmd"}]
    search = finish(http, http.post("/v1/searches", content=json.dumps(spec)).json()["id"])
    [row] = csv.DictReader(io.StringIO(http.get(f"/v1/searches/{search['id']}/trials.csv").text))
    assert (row["'@cmd"], float(row["score"])) == ("'=1+1", search["best"]["score"])
