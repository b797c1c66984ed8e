"""Makes plans from specs for made-up data sets, with no files."""

from functools import cache

import jsonschema

from cnntune.spec.defaults.completion import complete_spec
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import DatasetInfo, Scaling
from cnntune.spec.sections.search import parse_spec
from cnntune.spec.text.schema import spec_schema


def info_of(shape=(28, 28, 1), classes=10, samples=1000, kind=None):
    """The description of a data set. With no `classes`, it is a regression's."""
    return DatasetInfo(
        kind=kind or ("images" if len(shape) == 3 else "arrays"),
        task="classification" if classes else "regression",
        samples=samples,
        classes={str(label): samples // classes for label in range(classes)},
        outputs=classes or 1,
        shape=shape,
        scaling=Scaling(scale=1 / 255),
        mean=(100.0,) * shape[-1],
        variance=(50.0,) * shape[-1],
    )


def plan_of(layers=None, info=None, **sections):
    info = info or info_of()
    document = {"dataset": "data"}
    if layers is not None:
        document["model"] = {"layers": layers}
    return SearchPlan(complete_spec(parse_spec(document | sections), info, seed=1), info)


def values_of(plan, name):
    parameter = next(each for each in plan.space.parameters if each.name == name)
    return [parameter.value_at(index) for index in range(parameter.count)]


@cache
def editors_validator():
    """Checks a document against the spec's schema. Checking the schema itself takes far longer, so it is done once."""
    kind = jsonschema.validators.validator_for(spec_schema())
    kind.check_schema(spec_schema())
    return kind(spec_schema())
