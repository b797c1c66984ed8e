"""Uploads, data sets, names and views: what each request makes, and what each deletion frees."""

import io
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from cnntune.api.imports import resizing
from cnntune.api.imports.importer import Importer
from cnntune.models import datasets
from cnntune.runtime.store import upload_key
from tests.dataset.files import scenery
from tests.servers import eventually
from tests.service.conftest import api_on, npz

pytestmark = pytest.mark.slow


def store(api, seed=None, **query):
    response = api.post("/v1/datasets", params=query, content=None if seed is None else npz(seed))
    assert response.status_code == 201, response.text
    return response.json()


def listed(api):
    return {each["id"]: (each["name"], each["names"]) for each in api.get("/v1/datasets").json()["items"]}


def check(api, source, **options):
    return api.post("/v1/searches/check", json={"dataset": {"source": source, **options}, "model": {"layers": []}})


def files_of(api, dataset):
    home = api.service.settings.home
    return [*home.glob(f"store/packs/{dataset['id']}*"), *home.glob(f"store/{upload_key(dataset['content'])}")]


def test_a_check_lists_nothing_and_each_deletion_frees_only_its_own(api):
    first = store(api, 1, name="first")
    second = store(api, source="first", options="{image_size: 4}")
    before = listed(api)
    view = check(api, "first", image_size=6).json()["spec"]["dataset"]["source"].removeprefix("stored:")
    assert listed(api) == before
    assert datasets.release_idle(api.service.database, 3600) == ([], [], [])
    api.service.importer.free(datasets.release_idle(api.service.database, 0))
    assert files_of(api, {**first, "id": view})[0].parent.name == "uploads"

    search = api.post("/v1/searches", json={"name": "on a view", "dataset": f"stored:{view}"}).json()
    assert (search["input"]["shape"], listed(api)) == ([6, 6, 1], before)
    refusal = api.delete("/v1/datasets/first")
    assert (refusal.status_code, f"'on a view' ({search['id']})" in refusal.json()["detail"]) == (409, True)
    assert api.delete(f"/v1/datasets/{second['id']}").status_code == 204
    assert before.keys() - listed(api).keys() == {second["id"]}
    assert [file.parent.name for file in files_of(api, first)] == ["packs", "uploads"]

    api.post(f"/v1/searches/{search['id']}/cancel")
    api.delete(f"/v1/searches/{search['id']}")
    assert api.delete("/v1/datasets/first").status_code == 204
    assert not [file for each in (first["id"], second["id"], view) for file in files_of(api, {**first, "id": each})]
    assert api.get(f"/v1/datasets/{view}/samples/0/picture").status_code == 404


def test_names_change_only_when_asked(api):
    old, again = store(api, 2, name="cats"), store(api, 2, name="pets")
    assert (again["name"], listed(api)[old["id"]]) == ("pets", ("cats", ["cats", "pets"]))
    new = store(api, 3, name="cats", replace=False)
    assert (api.get("/v1/datasets/cats").json()["id"], new["names"]) == (old["id"], [])

    path = f"/v1/datasets/{new['id']}"
    assert api.patch(path, json={"name": "cats"}).status_code == 409
    assert api.patch(path, json={"name": "cats", "replace": True}).json()["names"] == ["cats"]
    assert listed(api)[old["id"]] == ("pets", ["pets"])
    assert api.patch(path, json={"name": "lions"}).json()["names"] == ["lions"]

    store(api, 3, name="tigers")
    assert api.delete("/v1/datasets/lions").status_code == 204
    assert listed(api)[new["id"]] == ("tigers", ["tigers"])


def test_many_requests_by_hash_hold_no_connection_while_they_write(api, monkeypatch):
    content = store(api, 2)["content"]
    register = datasets.register
    held = []
    together = threading.Barrier(8, lambda: held.append(api.service.database.engine.pool.checkedout()))

    def meet(*arguments, **options):
        together.wait(30)
        return register(*arguments, **options)

    monkeypatch.setattr(datasets, "register", meet)
    with ThreadPoolExecutor(8) as pool:
        assert len({each["id"] for each in pool.map(lambda _: store(api, source=content), range(8))}) == 1
    assert held[0] <= 1, "only the reconciler may have one"


def test_a_damaged_pack_is_made_again_and_a_damaged_upload_is_asked_for_again(api):
    dataset = store(api, 4, name="fragile")
    picture = f"/v1/datasets/{dataset['id']}/samples/59/picture"
    whole = api.get(picture).content
    pack, upload = files_of(api, dataset)
    (pack / "x.npy").write_bytes((pack / "x.npy").read_bytes()[:-1])
    assert api.get(picture).status_code == 503
    eventually(lambda: api.get(picture).content == whole and not pack.exists())

    upload.write_bytes(npz(5))
    assert "Upload the data again" in check(api, "fragile", image_size=5).json()["detail"]
    assert api.post("/v1/datasets", params={"source": dataset["content"]}).status_code == 404
    assert store(api, 4)["id"] == dataset["id"]


def test_a_remote_store_is_read_in_parts_and_a_refused_deletion_loses_nothing(api, tmp_path, monkeypatch):
    with api_on(tmp_path, store_url=f"memory://{tmp_path.name}") as remote:
        dataset = store(remote, 2, name="far")
        picture = f"/v1/datasets/{store(api, 2)['id']}/samples/41/picture"
        assert remote.get(picture).content == api.get(picture).content
        assert remote.get("/v1/datasets/far/samples?each=2").json() == {"0": [0, 3], "1": [1, 4], "2": [2, 5]}
        assert [file.name for file in tmp_path.glob("cache/packs/*/*")] == ["y.npy"]

        def refuse(*_):
            raise PermissionError("Access Denied")

        with monkeypatch.context() as patch:
            patch.setattr(MemoryFileSystem, "rm_file", refuse)
            assert "s3:DeleteObject" in remote.delete("/v1/datasets/far").json()["detail"]
        assert dataset["id"] in listed(remote)
        assert remote.delete("/v1/datasets/far").status_code == 204
        assert MemoryFileSystem().find(tmp_path.name) == []


def photos():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for index in range(20):
            with archive.open(zipfile.ZipInfo(f"{'ab'[index % 2]}/{index}.jpg"), "w") as file:
                scenery(index, side=100).save(file, "JPEG")
    return buffer.getvalue()


def test_photos_at_another_size_need_no_second_import(api, tmp_path, monkeypatch):
    direct = api.post("/v1/datasets", params={"options": "{image_size: 80}"}, content=photos()).json()
    expected = api.get(f"/v1/datasets/{direct['id']}/samples/7/picture").content
    with api_on(tmp_path, store_url=f"memory://{tmp_path.name}") as remote:
        first = remote.post("/v1/datasets", content=photos()).json()
        monkeypatch.setattr(Importer, "_pack", lambda *_: {"faults": [{"field": "", "message": "Imported again."}]})
        other = store(remote, source=first["id"], options="{image_size: 80}")
        assert remote.delete(f"/v1/datasets/{first['id']}").status_code == 204
        assert remote.get(f"/v1/datasets/{other['id']}/samples/7/picture").content == expected
        assert check(remote, other["id"], image_size=32).json()["data"]["shape"] == [32, 32, 3]
        assert check(remote, other["id"], fit="crop").json()["detail"] == "Imported again."
    view = check(api, direct["id"], image_size=32).json()["spec"]["dataset"]["source"].removeprefix("stored:")
    packs = [files_of(api, {**direct, "id": each})[0] for each in (direct["id"], view)]
    assert (packs[0] / "pictures.bin").samefile(packs[1] / "pictures.bin")


def test_a_set_that_is_deleted_while_its_files_are_shared_leaves_the_other_whole(api, monkeypatch):
    first = api.post("/v1/datasets", params={"options": "{fit: pad}"}, content=photos()).json()
    share_files = resizing.share_files

    def delete_and_share(*arguments):
        api.service.importer.free(datasets.remove(api.service.database, first["id"]))
        share_files(*arguments)

    monkeypatch.setattr(resizing, "share_files", delete_and_share)
    other = store(api, source=first["id"], options="{image_size: 80}")
    assert first["id"] not in listed(api)
    assert (files_of(api, other)[0] / "pictures.bin").exists()
