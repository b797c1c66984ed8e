"""Packs pictures at another size without reading them, from a packed set that keeps their files."""

from pathlib import Path

from cnntune.api.imports.stored import is_whole
from cnntune.dataset.packed import layout
from cnntune.models.tables import DatasetRow
from cnntune.runtime.store import Store
from cnntune.spec.limits import Limits
from cnntune.spec.sections.dataset import DatasetInfo


def resized(store: Store, dataset: DatasetRow, sibling: DatasetRow, limits: Limits) -> DatasetInfo | None:
    """The description of `dataset`, if the packed set of `sibling` can serve for it as it is."""
    differ_in_size_alone = dataset.options | {"image_size": None} == sibling.options | {"image_size": None}
    if not differ_in_size_alone or "image_size" not in dataset.options:
        return None
    height, width = size = tuple(dataset.options["image_size"])
    info = DatasetInfo.model_validate(sibling.info)
    if not info.can_give(size) or height * width > limits.pixels:
        return None
    if not is_whole(store, str(sibling.pack_key), keeps_files=True):
        return None
    options = info.options.model_copy(update={"image_size": size})
    return info.model_copy(update={"shape": (height, width, info.shape[2]), "options": options})


def share_files(store: Store, sibling: DatasetRow, info: DatasetInfo, pack_key: str, draft: Path) -> None:
    """Puts the sibling's files under `pack_key`, with `info` for their description. `draft` is a scratch folder."""
    try:
        for key in store.keys(str(sibling.pack_key)):
            name = key.rpartition("/")[2]
            if name != layout.INFO:
                store.copy(key, f"{pack_key}/{name}")
        layout.write_info(draft, info)
        store.put(f"{pack_key}/{layout.INFO}", draft / layout.INFO)
    except OSError:
        store.delete(pack_key)
        raise
