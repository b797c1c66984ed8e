"""Getting a search's models, and using them."""

import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from cnntune import Client, ConflictError, InputError, NotFoundError
from cnntune.cli.commands import remote
from cnntune.client.progress import SearchDisplay
from tests.scripted import scripted_spec
from tests.seeding import trial


def score_in(model):
    return float(zipfile.ZipFile(model).read("score"))


@pytest.mark.slow
def test_a_damaged_model_is_exported_again_and_any_kept_trials_is_given(client, scripted_server, tmp_path):
    search = client.submit(scripted_spec(max_trials=5, epochs=1)).wait(60)
    status = search.status()
    ranked = sorted(search.trials(), key=lambda each: -each.score)
    [stored] = scripted_server.home.glob(f"store/searches/{search.id}/*.keras")
    whole = stored.read_bytes()
    digits = repr(status.best.score).encode()
    for damaged in (whole[: len(whole) // 2], whole.replace(digits, digits[::-1]), None):
        if damaged:
            stored.write_bytes(damaged)
        else:
            stored.unlink()
        assert score_in(search.download_model(tmp_path / "best.keras")) == status.best.score
    assert search.status().test == status.test

    assert [search.trial(each.number).has_model for each in ranked] == [True, True, True, False, False]
    assert score_in(search.download_model(tmp_path / "third.keras", trial=ranked[2].number)) == ranked[2].score
    with pytest.raises(ConflictError, match="3 best"):
        search.download_model(tmp_path / "last.keras", trial=ranked[-1].number)
    search.delete()
    assert not list(scripted_server.home.glob(f"store/*/{search.id}"))


def with_a_model(api, seeder, tmp_path):
    search_id = seeder.search([trial(1, 0.5)], model_key=f"searches/{tmp_path.name}.keras")
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("cnntune.json", "{}")
    api.service.store.put(f"searches/{tmp_path.name}.keras", tmp_path / "model")
    return search_id


def test_a_conversion_is_made_once_unless_it_is_damaged(api, seeder, monkeypatch, tmp_path):
    search_id = with_a_model(api, seeder, tmp_path)
    made = []

    def convert(_model, out, *, int8):
        made.append(out)
        out.write_text(f"{out.suffix} {int8}")

    monkeypatch.setattr(api.service.models, "convert", convert)
    search = Client(api.url).search(search_id)
    formats = [(".onnx", False), (".onnx", True), (".tflite", False)]
    for damaged, conversions in ((False, 3), (False, 3), (True, 6)):
        if damaged:
            for file in api.service.settings.home.glob(f"store/exports/{search_id}/*"):
                file.write_text("torn")
        for suffix, int8 in formats:
            assert search.download_model(tmp_path / f"m{suffix}", int8=int8).read_text() == f"{suffix} {int8}"
        assert len(made) == conversions
    with pytest.raises(InputError, match="8-bit"):
        search.download_model(tmp_path / "m.keras", int8=True)


def test_equal_conversions_at_once_run_once(api, seeder, monkeypatch, tmp_path):
    search = Client(api.url).search(with_a_model(api, seeder, tmp_path))
    made = []

    def convert(_model, out, *, int8):
        made.append(out)
        time.sleep(0.3)
        out.write_text("converted")

    monkeypatch.setattr(api.service.models, "convert", convert)
    with ThreadPoolExecutor(3) as pool:
        files = list(pool.map(lambda number: search.download_model(tmp_path / f"{number}.onnx"), range(3)))
    assert ([file.read_text() for file in files], len(made)) == (["converted"] * 3, 1)


def test_a_search_that_is_deleted_during_a_prediction_is_not_found(api, seeder, monkeypatch, tmp_path):
    path = f"/v1/searches/{with_a_model(api, seeder, tmp_path)}"

    def predict(model, *_, timeline):
        api.delete(path)
        raise NotFoundError("The model was deleted while it was in use.")

    monkeypatch.setattr(api.service.models, "predict", predict)
    assert api.post(f"{path}/predict", content=b"a photo").status_code == 404


def test_a_limit_is_kept_unless_it_is_lifted(api, seeder):
    client = Client(api.url)
    search = client.search(
        seeder.search([trial(1, 0.5)], max_trials=5, max_minutes=9, state="paused", stop_reason=None)
    )
    assert search.extend(max_trials=7).max_minutes == 9
    lifted = search.extend(max_trials=8, lift="max_minutes")
    assert (lifted.max_trials, lifted.max_minutes) == (8, None)
    with pytest.raises(InputError, match="not both"):
        search.extend(max_trials=9, lift=["max_trials"])
    command = ["extend", search.id, "--minutes", "3", "--lift", "trials", "--url", api.url]
    assert CliRunner().invoke(remote.app, command).exit_code == 0
    assert (search.status().max_trials, search.status().max_minutes) == (None, 3)


def test_what_a_trainer_says_of_the_model_is_printed_once(api, seeder, capsys):
    profile = {"input_scaling": "Pixels are scaled to 0-1.", "warnings": ["[red]fit() is ignored."]}
    search_id = seeder.search([trial(number, 0.5, profile=profile) for number in (1, 2)])
    search = Client(api.url).search(search_id)
    with SearchDisplay(shown=True) as display:
        for each in search.trials():
            display.update(search.status(), [each])
    printed = capsys.readouterr().err
    assert [printed.count(text) for text in ("scaled to 0-1.", "warning: [red]fit() is ignored.")] == [1, 1]
