"""Models that users ask for besides the winner's own: those of other kept trials, and other formats."""

from cnntune.models.database import Database
from cnntune.models.locked import lock_search
from cnntune.spec.sections.deploy import Deploy


def exports_folder(search_id: str) -> str:
    """The search's folder of other exports in the store. All that it holds can be made again."""
    return f"exports/{search_id}"


def trial_model_key(search_id: str, number: int, epoch: int | None) -> str:
    return f"{exports_folder(search_id)}/trial{number}-epoch{epoch}.keras"


def deployed_key(model_key: str, deploy: Deploy | None) -> str:
    """The key of the file that `search.deploy` asks for, which lies beside the Keras file that it was made from."""
    suffix = deploy.format if deploy else "keras"
    return f"{model_key.removesuffix('.keras')}.{suffix}"


def forget_wish(database: Database, search_id: str, number: int) -> None:
    """Takes the trial off the list of models to export, once its model is in the store or cannot be made."""
    with database.write() as session:
        row = lock_search(session, search_id).row
        row.wanted_models = [other for other in row.wanted_models if other != number]
