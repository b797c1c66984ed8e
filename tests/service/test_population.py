"""`pbt` through the whole service, on the scripted trainer."""

import pytest

from tests.scripted import scripted_score, scripted_spec

pytestmark = pytest.mark.slow


def test_children_go_on_from_their_parents_and_the_result_says_so(client):
    spec = scripted_spec("epoch_seconds=0.05", epochs=5, algorithm="pbt", max_trials=16, parallel=1)
    spec["model"] = {"layers": [{"type": "Dropout", "rate": {"min": 0.1, "max": 0.9}}]}
    search = client.submit(spec).wait(120)
    trials = {trial.number: trial for trial in search.trials()}
    children = [trial for trial in trials.values() if trial.parent]
    assert len(children) >= 4
    for child in children:
        inherited, own = child.curve[: child.inherited_epochs], child.curve[child.inherited_epochs :]
        assert inherited == trials[child.parent].curve[: len(inherited)] != []
        assert own == [scripted_score(child.params, len(inherited) + n) for n in range(1, len(own) + 1)]
        assert (child.score, child.best_epoch > len(inherited)) == (max(own), True)
    winner = trials[search.best.number]
    assert winner.parent
    assert f"trial {winner.parent}" in " ".join(finding.text for finding in search.status().test.verdict)
    assert "earlier epochs had other values" in search.best_spec()["name"]
