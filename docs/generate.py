"""Writes the manual's reference tables from the code: `make docs`.

A page holds `<!-- generated: NAME -->` and `<!-- end -->`. What lies between them comes from `SECTIONS[NAME]`, so to
change a description, change the docstring or the help text that it is taken from.
"""

import inspect
import json
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer
from fastapi import FastAPI
from pydantic import BaseModel

import cnntune
from cnntune.api.app import ROUTERS
from cnntune.cli import public
from cnntune.cli.main import app
from cnntune.runtime.settings import Settings
from cnntune.spec.backbones.catalogue import CATALOGUE
from cnntune.spec.backbones.sections import ChosenBackbone, Head
from cnntune.spec.field_docs import field_docs
from cnntune.spec.limits import LIMITS_PREFIX, Limits
from cnntune.spec.network.layers import LAYERS
from cnntune.spec.sections.dataset import DatasetSpec
from cnntune.spec.sections.recipe import OPTIMIZERS, Adam, Recipe
from cnntune.spec.sections.search import ModelSpec, SearchOptions, SearchSpec, WantedRecall
from cnntune.spec.tasks import TASKS

DOCS = Path(__file__).parent
_GENERATED = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_LOOSE_SECTIONS = {"backbone": ChosenBackbone, "head": Head}
"""A spec holds these as plain mappings, since their values can be ranges. This is what one point of each must be."""


def table(headings, rows):
    def line(cells):
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(headings), "|" + "---|" * len(headings), *map(line, rows)])


def code(*names):
    return ", ".join(f"`{name}`" for name in names)


def summary(text, subject):
    """The first paragraph of a docstring, on one line."""
    if not text:
        raise ValueError(f"{subject} needs a description, for the manual.")
    return " ".join(inspect.cleandoc(text).split("\n\n")[0].split())


def _types_in(annotation):
    """The annotation and all that it is made of."""
    yield annotation
    for part in get_args(annotation):
        yield from _types_in(part)


def _default(field):
    if field.is_required() or field.default_factory or isinstance(field.default, BaseModel):
        return ""
    if field.default in (None, [], {}):
        return ""
    return code(json.dumps(field.default).strip('"'))


def _meaning(model, name, key):
    field = model.model_fields[name]
    text = summary(field_docs(model).get(name), key)
    words = [word for part in _types_in(field.annotation) if get_origin(part) is Literal for word in get_args(part)]
    if all(code(word) in text for word in words) or words == [field.default]:
        return text
    if any(part in (int, float, bool) for part in _types_in(field.annotation)):
        return f"{text} It can also be {code(*words)}."
    return f"{text} One of {code(*words)}."


def _key_rows(section, prefix, nested):
    for name, field in section.model_fields.items():
        key = prefix + name
        yield code(key), _default(field), _meaning(section, name, key)
        if not nested:
            continue
        if name == "optimizer":
            yield from _optimizer_rows()
            continue
        for part in _types_in(_LOOSE_SECTIONS.get(name, field.annotation)):
            if inspect.isclass(part) and issubclass(part, BaseModel) and part is not WantedRecall:
                yield from _key_rows(part, f"{key}.", nested)


def _optimizer_rows():
    yield "`optimizer.type`", "`Adam`", f"One of {code(*OPTIMIZERS)}."
    for name, text in field_docs(Adam).items():
        yield code(f"optimizer.{name}"), "", summary(text, name)


def keys(section, nested=True):
    rows = sorted(_key_rows(section, "", nested), key=lambda row: row[0] != "`source`")
    return table(["Key", "Default", "Meaning"], rows)


def objectives():
    return table(["Task", "Objectives"], [(code(name), code(*rules.metrics)) for name, rules in TASKS.items()])


def layers():
    return code(*LAYERS) + "."


def backbones():
    rows = [(code(name), code(each.repository), each.credit) for name, each in CATALOGUE.items()]
    return table(["Name", "Hugging Face repository", "Credit"], rows)


def settings():
    rows = [
        (code(prefix + name.upper()), _default(field), _meaning(model, name, prefix + name.upper()))
        for model, prefix in ((Settings, "CNNTUNE_"), (Limits, LIMITS_PREFIX))
        for name, field in model.model_fields.items()
        if name != "limits"
    ]
    return table(["Variable", "Default", "Meaning"], rows)


def _leaf_commands(group, words=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _leaf_commands(command, (*words, name))
        else:
            yield " ".join((*words, name)), command


def commands():
    """A table of the commands, and one of their options. An option that several commands share stands once."""
    rows, users = [], defaultdict(list)
    for name, command in _leaf_commands(typer.main.get_command(app)):
        arguments = []
        for parameter in command.params:
            if parameter.opts[0].startswith("--"):
                users[parameter.opts[0], summary(parameter.help, f"{name} {parameter.opts[0]}")].append(name)
            elif parameter.required:
                arguments.append(parameter.name.upper())
            else:
                arguments.append(f"[{parameter.name.upper()}]")
        rows.append((code(" ".join([name, *arguments])), summary(command.help, name)))
    options = [(code(option), ", ".join(names), text) for (option, text), names in users.items()]
    return f"{table(['Command', 'Does'], rows)}\n\n## Options\n\n{table(['Option', 'Of', 'Meaning'], options)}"


def routes():
    api = FastAPI()
    for router in ROUTERS:
        api.include_router(router)
    paths = api.openapi()["paths"]
    rows, described = [], set()
    for path, methods in paths.items():
        for method, route in methods.items():
            name = f"{method.upper()} {path.replace('{search_id}', '{id}').replace('{dataset_id}', '{id}')}"
            query = []
            for parameter in route.get("parameters", ()):
                if parameter["in"] == "path":
                    continue
                text = f"{code(parameter['name'])}: {summary(parameter.get('description'), name)}"
                # A parameter that many routes share is explained at the first.
                query.append(f"{code(parameter['name'])}." if text in described else text)
                described.add(text)
            rows.append((code(name), summary(route.get("description"), name), " ".join(query)))
    return table(["Route", "Does", "Parameters"], rows)


def _call(name, function):
    """`name(a, b=1)`, without the types."""
    signature = inspect.signature(function)
    given = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return name + str(signature.replace(parameters=given, return_annotation=signature.empty))


def _member_rows(kind):
    for name, member in vars(kind).items():
        if name.startswith("_"):
            continue
        if isinstance(member, property):
            yield code(name), summary(member.__doc__, name)
        elif callable(method := getattr(kind, name)):
            yield code(_call(name, method)), summary(method.__doc__, name)


def sdk():
    names = {name: getattr(cnntune, name) for name in public.__all__}
    errors = [name for name, value in names.items() if inspect.isclass(value) and issubclass(value, Exception)]
    calls = ["Client", "tune"]
    handles = ["Client", "Search", "TuneResult"]
    values = [name for name in names if name not in (*errors, *calls, *handles)]
    overview = [(code(_call(name, names[name])), summary(names[name].__doc__, name)) for name in calls]
    overview += [
        ("`Tuner`", "[Stands in for KerasTuner's tuners](own-code.md#cnntunetuner)."),
        ("`backbone`", "[A pretrained backbone as a Keras model](../how-to/backbones.md#use-one-in-your-own-model)."),
        (code(*values, "__version__"), "The values that calls take and return."),
        (code(*errors), "The errors. Each is a `CnntuneError`."),
    ]
    parts = [table(["`from cnntune import`", "Is"], overview)]
    for name in handles:
        parts += [f"## `{name}`", table(["Member", "Does"], _member_rows(names[name]))]
    return "\n\n".join(parts)


SECTIONS = {
    "spec": partial(keys, SearchSpec, nested=False),
    "spec.dataset": partial(keys, DatasetSpec),
    "spec.model": partial(keys, ModelSpec),
    "spec.training": partial(keys, Recipe),
    "spec.search": partial(keys, SearchOptions),
    **{section.__name__: section for section in (objectives, layers, backbones, settings, commands, routes, sdk)},
}


def regenerated(text):
    return _GENERATED.sub(lambda found: f"{found[1]}{SECTIONS[found[2]]()}\n{found[3]}", text)


if __name__ == "__main__":
    for page in sorted(DOCS.glob("reference/*.md")):
        page.write_text(regenerated(page.read_text()))
