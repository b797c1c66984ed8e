"""All that is public explains itself, and its examples work. The manual's reference tables are made of these texts."""

import ast
import doctest
import inspect
import re
import textwrap
from enum import Enum
from typing import get_args

import numpy as np
import pytest
import typer
from fastapi import FastAPI
from PIL import Image
from pydantic import BaseModel

import cnntune
from cnntune import Client, Search, SearchSpec, TuneResult
from cnntune.api import app as api
from cnntune.cli.main import app as commands
from cnntune.spec.field_docs import field_docs
from cnntune.spec.text.writing import write_yaml
from tests.scripted import scripted_spec
from tests.servers import eventually

NEED_REAL_TRAINING = {
    "Client.local",
    "Search.evaluate",
    "Search.explain",
    "Search.least_sure",
    "Search.predict",
    "Search.timeline",
}
NEED_A_RUNNING_SEARCH = {"Search.cancel", "Search.extend", "Search.pause", "Search.resume", "Search.stop_trial"}
MADE_ONLY_BY_CNNTUNE = (Search, TuneResult)


def with_members(owner):
    """A class, and its own public methods and properties, by their full names."""
    found = {owner.__name__: owner}
    for name, member in vars(owner).items():
        if name.startswith("_"):
            continue
        if isinstance(member, property):
            found[f"{owner.__name__}.{name}"] = member.fget
        elif inspect.isroutine(member):
            found[f"{owner.__name__}.{name}"] = getattr(owner, name)
    return found


SDK = with_members(Client) | with_members(Search)
CALLABLES = SDK | with_members(TuneResult) | {"tune": cnntune.tune, "InputError": cnntune.InputError}
CALLABLES |= {"backbone": cnntune.backbone, "SearchSpec": SearchSpec}


def section(text, heading):
    found = re.search(rf"^{heading}:\n((?:(?: .*)?(?:\n|\Z))*)", text, re.MULTILINE)
    return textwrap.dedent(found[1]) if found else ""


def check_docstring(value):
    text = inspect.getdoc(value)
    assert text.partition("\n\n")[0].endswith(".")
    examples = doctest.DocTestParser().get_examples(section(text, "Example"))
    assert examples, "It has no example."
    for example in examples:
        ast.parse(example.source)
    if value in MADE_ONLY_BY_CNNTUNE:
        return
    signature = inspect.signature(value)
    documented = re.findall(r"^\*{0,2}(\w+): \S", section(text, "Args"), re.MULTILINE)
    arguments = value.model_fields if value is SearchSpec else signature.parameters
    assert documented == [name for name in arguments if name != "self"]
    if inspect.isroutine(value) and not is_property(value) and signature.return_annotation is not None:
        assert section(text, "Returns") or section(text, "Yields"), "It does not say what it returns."


def is_property(function):
    owner = getattr(cnntune, function.__qualname__.partition(".")[0])
    return isinstance(vars(owner).get(function.__name__), property)


@pytest.mark.parametrize("name", CALLABLES)
def test_a_callable_explains_each_argument_and_has_an_example(name):
    check_docstring(CALLABLES[name])


@pytest.mark.slow
def test_the_tuner_explains_each_argument_and_has_examples():
    for member in with_members(cnntune.Tuner).values():
        check_docstring(member)


def test_no_public_callable_is_left_out():
    for name in cnntune.__all__:
        value = getattr(cnntune, name)
        is_plain_value = isinstance(value, type) and issubclass(value, BaseModel | Enum | Exception)
        assert is_plain_value or name in CALLABLES


def models_in(annotation):
    """The payloads that a type holds, at any depth. The spec's own classes are described in its reference."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if annotation.__module__.startswith(("cnntune.spec.wire", "cnntune.spec.errors")):
            yield annotation
            for field in annotation.model_fields.values():
                yield from models_in(field.annotation)
    else:
        for argument in get_args(annotation):
            yield from models_in(argument)


def test_each_field_of_a_public_value_says_what_it_holds():
    public = [getattr(cnntune, name) for name in cnntune.__all__]
    models = {model for value in public if value is not SearchSpec for model in models_in(value)}
    assert cnntune.Trial in models
    for model in models:
        assert model.__doc__, model
        assert model.model_fields.keys() - field_docs(model).keys() == set(), model


def every_command(command, name="cnntune"):
    yield name, command
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from every_command(subcommand, f"{name} {word}")


def test_each_command_argument_and_option_has_help():
    for name, command in every_command(typer.main.get_command(commands)):
        assert (command.help or "").partition("\n\n")[0].endswith("."), name
        assert [each.name for each in command.params if not (each.help or "").endswith(".")] == [], name


def test_each_route_and_parameter_has_a_description():
    app = FastAPI()
    for router in api.ROUTERS:
        app.include_router(router)
    for path, methods in app.openapi()["paths"].items():
        for method, route in methods.items():
            assert route.get("description", "").partition("\n\n")[0].endswith("."), (method, path)
            parameters = route.get("parameters", [])
            assert [each["name"] for each in parameters if not each.get("description", "").endswith(".")] == [], path


@pytest.fixture(scope="module")
def pets(scripted_server, tmp_path_factory):
    """A folder with the photos `pets` and the spec `pets.yaml`, and the id of that spec's completed search."""
    folder = tmp_path_factory.mktemp("examples")
    random = np.random.default_rng(1)
    for index in range(24):
        path = folder / "pets" / ("cat", "dog")[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 255, (8, 8, 3), np.uint8)).save(path)
    (folder / "pets.yaml").write_text(write_yaml(scripted_spec("pets") | {"dataset": "pets"}))
    with Client(scripted_server.url, progress=False) as client:
        eventually(lambda: len(client.workers()) == 2)
        return folder, client.submit(folder / "pets.yaml").wait(60).id


@pytest.mark.parametrize("name", [name for name in SDK if name not in NEED_REAL_TRAINING])
def test_the_example_works(name, client, pets, monkeypatch):
    folder, search_id = pets
    monkeypatch.chdir(folder)
    monkeypatch.setenv("CNNTUNE_URL", client.url)
    monkeypatch.delenv("CNNTUNE_TOKEN", raising=False)
    monkeypatch.setattr("cnntune.client.search._POLL_SECONDS", 0.05)
    # An earlier example may have taken this name away.
    client.upload_dataset("pets")
    search = client.search(search_id)
    if name in NEED_A_RUNNING_SEARCH:
        search = client.submit(scripted_spec("epoch_seconds=0.1", epochs=1000))
        eventually(search.trials)
    elif name == "Search.delete":
        search = client.submit(scripted_spec(max_trials=1))
    names = {"Client": Client, "client": client, "search": search}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(SDK[name]), names, name, None, 0)
    report = []
    results = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    assert not results.failed, "".join(report)
