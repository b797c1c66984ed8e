"""`cnntune log`, read back with each tracker's own library."""

import json

import pytest

from tests.scripted import scripted_spec

pytestmark = pytest.mark.slow


@pytest.fixture
def results(client, tmp_path):
    """A search's folder of results, and what its search.json holds."""
    search = client.submit(scripted_spec()).wait(60)
    record = search.record()
    record["name"] = "../roses & daisies"
    record["trials"][0]["params"] |= {"blocks[0]/kernel": [3, 3], "norm": True}
    (tmp_path / "search.json").write_text(json.dumps(record))
    return tmp_path, record


def curve(trial, metric):
    return [(epoch["epoch"], pytest.approx(epoch["metrics"][metric])) for epoch in trial["epochs"]]


def test_tensorboard_shows_curves_and_points(cnntune, results, client):
    from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
    from tensorboard.context import RequestContext
    from tensorboard.plugins.base_plugin import TBContext
    from tensorboard.plugins.hparams import backend_context, metadata

    folder, record = results
    for _ in range(2):
        assert cnntune("log", folder, "--tensorboard", folder / "logs").status == 0
    [logged] = (folder / "logs").iterdir()
    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(logged)).Reload()
    for trial in record["trials"]:
        run = f"trial-{trial['number']:03}"
        points = events.Tensors(run, record["objective"])
        assert [(point.step, *point.tensor_proto.float_val) for point in points] == curve(trial, record["objective"])
    start = events.PluginRunToTagToContent("hparams")["trial-001"][metadata.SESSION_START_INFO_TAG]
    point = dict(metadata.parse_session_start_info_plugin_data(start).hparams)
    assert (point["blocks[0]/kernel"].string_value, point["norm"].bool_value) == ("[3, 3]", True)
    page = backend_context.Context(TBContext(data_provider=data_provider.MultiplexerDataProvider(events, str(logged))))
    request = RequestContext()
    table = page.experiment_from_metadata(
        request, "", True, page.hparams_metadata(request, ""), page.hparams_from_data_provider(request, "", None)
    )
    assert {column.name for column in table.hparam_infos} == set(record["trials"][0]["params"])
    assert "trial/score" in {column.name.tag for column in table.metric_infos}

    assert cnntune("log", record["id"], "--url", client.url, "--tensorboard", folder / "remote").status == 0
    assert len(list(folder.glob("remote/*/trial-*"))) == len(record["trials"])


def test_mlflow_has_each_trial_once_however_often_it_is_logged(cnntune, results, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    folder, record = results
    monkeypatch.chdir(folder)
    uri = f"sqlite:///{folder}/mlflow.db"
    first = record["trials"][0]
    earlier = record | {"trials": [first | {"epochs": first["epochs"][:1], "state": "paused", "score": -1}]}
    (folder / "earlier.json").write_text(json.dumps(earlier | {"finished_at": None, "state": "running"}))
    for search in ("earlier.json", ".", "."):
        result = cnntune("log", search, "--mlflow", uri)
        assert result.status == 0, result.err
    reader = MlflowClient(uri)
    found = reader.search_runs([reader.get_experiment_by_name(record["name"]).experiment_id])
    assert len(found) == len(record["trials"]) + 1
    runs = {run.info.run_name: run for run in found}
    parent = runs[f"{record['name']}-{record['id']}"]
    assert parent.data.metrics["score"] == record["best"]["score"]
    for trial in record["trials"]:
        run = runs[f"trial-{trial['number']:03}"]
        history = reader.get_metric_history(run.info.run_id, record["objective"])
        assert sorted((point.step, point.value) for point in history) == curve(trial, record["objective"])
        assert (run.data.tags["mlflow.parentRunId"], run.info.status) == (parent.info.run_id, "FINISHED")
        assert (run.data.metrics["score"], len(run.data.params)) == (trial["score"], len(trial["params"]))
    assert runs["trial-001"].data.params["blocks_0_/kernel"] == "[3, 3]"


def test_another_json_file_is_refused(cnntune, tmp_path):
    (tmp_path / "search.json").write_text("{}")
    result = cnntune("log", tmp_path, "--tensorboard", tmp_path / "logs")
    assert (result.status, (tmp_path / "logs").exists()) == (2, False)
    assert "not a search from cnntune" in result.err
