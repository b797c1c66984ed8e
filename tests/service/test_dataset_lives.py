"""Random uploads, imports, renames, searches and deletes, against a plain model of what should be stored."""

import json
import random

import pytest

from cnntune.runtime.store import upload_key
from tests.service.conftest import api_on, npz

pytestmark = pytest.mark.slow
NAMES = ("cats", "dogs", "pets", "scans")


class ExpectedStore:
    """What a user would write down after each request."""

    def __init__(self, api, seed):
        self.api = api
        self.draw = random.Random(seed)
        self.contents = {}
        self.names = {}
        self.searches = {}
        self.deleted = set()

    def reference(self):
        dataset = self.draw.choice(sorted(self.contents))
        return dataset, self.draw.choice([dataset, *self.names_of(dataset)])

    def names_of(self, dataset):
        return sorted(name for name, holder in self.names.items() if holder == dataset)

    def store(self, content=None, **query):
        name = self.draw.choice(NAMES)
        replace = self.draw.random() < 0.7
        response = self.api.post("/v1/datasets", params={"name": name, "replace": replace, **query}, content=content)
        assert response.status_code == 201, response.text
        stored = response.json()
        self.contents[stored["id"]] = stored["content"]
        self.deleted.discard(stored["id"])
        if replace or name not in self.names:
            self.names[name] = stored["id"]

    def upload(self):
        self.store(npz(self.draw.randrange(2)))

    def import_otherwise(self):
        self.store(source=self.reference()[1], options=json.dumps({"image_size": self.draw.choice([4, 5])}))

    def import_wrongly(self):
        query = {"source": self.reference()[1], "name": self.draw.choice(NAMES), "options": "{group_by: nobody}"}
        assert self.api.post("/v1/datasets", params=query).status_code == 422

    def rename(self):
        dataset, reference = self.reference()
        name = self.draw.choice(NAMES)
        former = reference
        if reference == dataset:
            former = self.api.get(f"/v1/datasets/{dataset}").json()["name"]
        response = self.api.patch(f"/v1/datasets/{reference}", json={"name": name})
        if self.names.get(name, dataset) != dataset:
            assert response.status_code == 409
            return
        assert response.json()["name"] == name
        if self.names.get(former) == dataset:
            del self.names[former]
        self.names[name] = dataset

    def search(self):
        dataset, reference = self.reference()
        options = self.draw.choice([{}, {"image_size": 6}, {"image_size": 7}])
        spec = {"dataset": {"source": f"stored:{reference}", **options}, "model": {"layers": []}}
        search = self.api.post("/v1/searches", json=spec).json()
        assert reference == dataset or search["name"] == reference
        self.api.post(f"/v1/searches/{search['id']}/cancel")
        self.searches[search["id"]] = dataset

    def delete_search(self):
        if self.searches:
            search = self.draw.choice(sorted(self.searches))
            del self.searches[search]
            assert self.api.delete(f"/v1/searches/{search}").status_code == 204

    def delete(self):
        dataset, reference = self.reference()
        status = self.api.delete(f"/v1/datasets/{reference}").status_code
        if reference != dataset and len(self.names_of(dataset)) > 1:
            assert status == 204
            del self.names[reference]
        elif dataset in self.searches.values():
            assert status == 409
        else:
            assert status == 204
            self.names = {name: holder for name, holder in self.names.items() if holder != dataset}
            del self.contents[dataset]
            self.deleted.add(dataset)

    def check(self):
        listed = {each["id"]: each["names"] for each in self.api.get("/v1/datasets").json()["items"]}
        assert listed == {dataset: self.names_of(dataset) for dataset in self.contents}
        read = [self.api.get(f"/v1/searches/{search}").json()["dataset_id"] for search in self.searches]
        for dataset in (*self.contents, *read, *self.deleted):
            status = self.api.get(f"/v1/datasets/{dataset}/samples/0/picture").status_code
            assert status == (404 if dataset in self.deleted else 200)
        store = self.api.service.settings.home / "store"
        assert set(store.glob("uploads/*")) == {store / upload_key(content) for content in self.contents.values()}
        assert self.contents or not list(store.glob("packs/*"))


@pytest.mark.parametrize("seed", range(2))
def test_only_what_was_asked_for_changes(tmp_path, seed):
    with api_on(tmp_path) as api:
        expected = ExpectedStore(api, seed)
        steps = [expected.upload, expected.import_otherwise, expected.import_wrongly, expected.search]
        steps += [expected.rename, expected.delete_search, expected.delete] * 2
        for _ in range(40):
            step = expected.upload
            if expected.contents:
                step = expected.draw.choice(steps)
            step()
            expected.check()
        while expected.searches or expected.contents:
            if expected.searches:
                expected.delete_search()
            else:
                expected.delete()
            expected.check()
