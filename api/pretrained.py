"""Sees to it that a search's backbones have their weights, and photos of a size that suits them."""

from cnntune.api.service import Service
from cnntune.models.tables import DatasetRow
from cnntune.runtime import weights
from cnntune.spec.backbones.wording import FROM_SCRATCH
from cnntune.spec.defaults import backbones, deployment
from cnntune.spec.errors import InputError, SetupError
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.search import SearchSpec


def with_weights_at_hand(
    service: Service, spec: SearchSpec, dataset: DatasetRow, *, download: bool
) -> tuple[SearchSpec, list[str]]:
    """Checks that the search's pretrained weights can be had, and returns the spec and any warning.

    If they cannot, a spec that names a backbone is refused, and any other is changed to train from scratch. With
    `download` they are put in the store now, before the search's time starts to count.
    """
    named = spec.backbones()
    info = DatasetInfo.model_validate(dataset.info)
    names = backbones.default_backbones(spec, info)
    if names and deployment.has_teacher(spec, info):
        names.append(deployment.TEACHER)
    if not names and named:
        names = list(named.names)
    try:
        for name in names:
            weights.check_available(name, service.store, service.settings.weights)
            if download:
                weights.share(name, service.store, service.settings.weights)
    except SetupError as error:
        if named:
            raise InputError(str(error), "model.backbone") from None
        search = spec.search.model_copy(update={"from_scratch": True})
        return spec.model_copy(update={"search": search}), [f"{FROM_SCRATCH} {error}"]
    return spec, []


def wants_unlabelled(spec: SearchSpec, info: DatasetInfo) -> bool:
    """Whether a teacher may label files that the import has left out."""
    if "unlabelled" in spec.dataset.model_fields_set or not info.skipped_count or info.groups:
        return False
    if spec.model and spec.model.teacher:
        return True
    return deployment.has_teacher(spec, info) and bool(backbones.default_backbones(spec, info))


def image_size(spec: SearchSpec, info: DatasetInfo) -> tuple[int, int] | None:
    """The size of photos that suits the search's backbones, or None if it has none."""
    if named := spec.backbones():
        return backbones.image_size(info, named.highest_resolution or info.shape[0])
    if backbones.default_backbones(spec, info):
        return backbones.image_size(info)
    return None
