"""The RQ methods that cnntune overrides. If RQ stopped calling one, the override would do nothing, with no error."""

import inspect
import re

import pytest
from rq import Queue, SimpleWorker
from rq.job import Job

from cnntune.runtime.queue.rq_job import OwnJob, OwnQueue
from cnntune.runtime.queue.rq_worker import RqWorker

OVERRIDES = {
    (OwnJob, Job): {"restore"},
    (OwnQueue, Queue): {"job_class", "lmove"},
    (RqWorker, SimpleWorker): {
        "check_for_suspension",
        "connection_timeout",
        "dequeue_job_and_maintain_ttl",
        "execute_job",
        "get_heartbeat_ttl",
        "heartbeat",
        "job_class",
        "queue_class",
        "register_birth",
        "request_stop",
        "subscribe",
    },
}


def rq_source(rq_class):
    modules = {inspect.getmodule(each) for each in rq_class.__mro__ if each is not object}
    return "".join(map(inspect.getsource, modules))


@pytest.mark.parametrize(("ours", "theirs"), OVERRIDES)
def test_rq_still_calls_what_is_overridden_with_the_same_arguments(ours, theirs):
    # A private name of ours that RQ comes to have too would show up here.
    overridden = {name for name in vars(ours) if hasattr(theirs, name) and not name.startswith("__")}
    assert overridden == OVERRIDES[ours, theirs]
    source = rq_source(theirs)
    for name in overridden:
        assert re.search(rf"\b(self|cls)\.{name}\b", source), name
        if inspect.isroutine(getattr(ours, name)):
            own_arguments = inspect.signature(getattr(ours, name)).parameters
            assert list(own_arguments) == list(inspect.signature(getattr(theirs, name)).parameters), name
