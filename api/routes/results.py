"""What a search has found: its tables of trials, samples and mistakes, its Pareto front and the winner as a spec."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from cnntune.api.payloads import trial_payloads
from cnntune.api.report.spreadsheet import mistakes_csv, trials_csv
from cnntune.api.routes.parameters import SearchId
from cnntune.api.service import TheService
from cnntune.api.statuses import read_status
from cnntune.api.stored_models import with_winner
from cnntune.models import files
from cnntune.models.queries import changed_trials, plan_of, search_row, trial_row
from cnntune.spec.errors import ConflictError
from cnntune.spec.sections.dataset import DatasetSpec
from cnntune.spec.wire.pareto import Cost, pareto_front
from cnntune.spec.wire.payloads import Page, Trial

router = APIRouter(prefix="/v1/searches/{search_id}", tags=["results"])


@router.get("/trials.csv", response_class=Response)
def download_trials(service: TheService, search_id: SearchId) -> Response:
    """Downloads a table with a row for each trial: its state, score, size and parameters."""
    with service.database.read() as session:
        space = search_row(session, search_id).space or {"parameters": []}
        trials = changed_trials(session, search_id)
    text = trials_csv(trials, [parameter["name"] for parameter in space["parameters"]])
    return as_table(text, "trials.csv")


@router.get("/mistakes.csv", response_class=Response)
def download_mistakes(service: TheService, search_id: SearchId) -> Response:
    """Downloads a table of the winner's 1,000 most confident mistakes on the test split, with their file or row. It has
    no rows until the search has ended.
    """
    evaluation = read_status(service, search_id).evaluation
    mistakes = evaluation.mistakes if evaluation else ()
    return as_table(mistakes_csv(mistakes), "mistakes.csv")


@router.get("/samples.csv", response_class=Response)
def download_samples(service: TheService, search_id: SearchId) -> Response:
    """Downloads a table of each sample's path, label, side and group, as this search divides them."""
    from cnntune.dataset.packed.roster import ROSTER_FILES, roster_csv

    with service.database.read() as session:
        search = search_row(session, search_id)
    try:
        folder = service.packs.folder(files.pack_key(service.database, search.dataset_id), ROSTER_FILES)
        return as_table(roster_csv(folder, DatasetSpec.model_validate(search.spec["dataset"])), "samples.csv")
    except FileNotFoundError:
        raise ConflictError("The store no longer holds this search's data set.") from None


@router.get("/pareto")
def get_pareto_front(
    service: TheService,
    search_id: SearchId,
    cost: Annotated[
        Cost,
        Query(
            description="What to weigh the score against: `parameter_count`, `flops`, `inference_ms`, "
            "`file_megabytes` or `file_milliseconds`."
        ),
    ] = "parameter_count",
) -> Page[Trial]:
    """Lists the trials that no other beats in both score and cost, cheapest first."""
    with service.database.read() as session:
        search = search_row(session, search_id)
        trials = trial_payloads(session, changed_trials(session, search_id), with_epochs=False)
    return Page(items=pareto_front(trials, cost, maximize=search.maximize))


@router.get("/best-spec")
def get_best_spec(service: TheService, search_id: SearchId) -> dict[str, Any]:
    """Gives a spec with the winner's values fixed, as JSON."""
    search = with_winner(service, search_id)
    assert search.best is not None
    with service.database.read() as session:
        spec = plan_of(session, search).fixed_spec(search.best.params)
        if trial_row(session, search_id, search.best.number).parent:
            spec["name"] = f"The last values of trial {search.best.number}, whose earlier epochs had other values"
    return spec


def as_table(text: str, name: str) -> Response:
    """CSV text as a download of this name."""
    return Response(text, media_type="text/csv", headers={"Content-Disposition": f'attachment; filename="{name}"'})
