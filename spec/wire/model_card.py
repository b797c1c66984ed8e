"""What cnntune adds to an exported `.keras` archive. Keras ignores it."""

from cnntune.spec.base import Payload
from cnntune.spec.sections.dataset import DatasetInfo

CARD_NAME = "cnntune.json"


class ModelCard(Payload):
    """All that is needed to prepare new files as the training data was, and to name the outputs."""

    format: int = 1
    search_id: str
    trial: int
    data: DatasetInfo
