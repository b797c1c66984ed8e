"""What an operator sees, and what nobody may see."""

import json

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from cnntune.runtime.logs import redact
from tests.fleet.audit import after_epoch
from tests.scripted import scripted_spec
from tests.servers import eventually


def test_metrics_and_the_list_of_workers_show_a_running_trial(fleet, client):
    search = client.submit(scripted_spec("epoch_seconds=0.2", epochs=1000, max_trials=1))
    worker_id = after_epoch(search).attempts[0].worker
    eventually(lambda: [(each.id, each.trial) for each in client.workers() if each.state == "busy"] == [(worker_id, 1)])
    families = text_string_to_metric_families(fleet.http().get("/metrics").text)
    values = {(each.name, each.labels.get("state")): each.value for family in families for each in family.samples}
    assert values["cnntune_trials", "running"] == values["cnntune_workers", "busy"] == 1
    assert values["cnntune_samples_per_second", None] == 1000


def test_logs_are_json_and_no_secret_is_in_one_or_on_a_command_line(fleet, client):
    """The fleet is shared, so its logs also hold whatever outages came before this test."""
    client.submit(scripted_spec("fault=error fault_units=11")).wait(60)
    nodes = [psutil.Process(node.process.pid) for node in (*fleet.apis, *fleet.workers)]
    command_lines = [" ".join(each.cmdline()) for node in nodes for each in (node, *node.children(recursive=True))]
    logs = [node.log.read_text() for node in (*fleet.apis, *fleet.workers)]
    for text in command_lines + logs:
        assert fleet.password not in text
        assert fleet.token not in text
    lines = [line for worker in fleet.workers for line in worker.log.read_text().splitlines()]
    assert lines
    assert all({"time", "level", "message"} <= json.loads(line).keys() for line in lines)


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://user:hunter2@db/name",
        "redis://:hunter2@cache:6379/0",
        "postgresql://user:odd@hunter2@db/name",
        "unix:///run/redis.sock?password=hunter2&db=0",
        f"Bearer cnt_{'hunter2' * 6}",
    ],
)
def test_a_secret_is_struck_from_a_message(text):
    assert "hunter2" not in redact(f"Cannot use {text} today.")
    assert redact(f"Cannot use {text} today.").endswith(" today.")
