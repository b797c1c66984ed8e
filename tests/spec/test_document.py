"""A spec's text, however it was saved or pasted."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cnntune import InputError, TooLargeError
from cnntune.spec.sections.search import parse_spec
from cnntune.spec.text.document import read_document
from cnntune.spec.text.writing import write_yaml

CLEAN = "name: café\ndataset: data\ntraining:\n  optimizer: {learning_rate: 1e-4}\n"
MEANING = {"name": "café", "dataset": "data", "training": {"optimizer": {"learning_rate": 0.0001}}}

documents = st.recursive(
    st.none() | st.booleans() | st.integers(-99, 99) | st.floats(-9, 9) | st.text("ab1e.-: #", max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["type", "repeat", "layers", "one_of", "residual", "values", "min", "max", "ref", "name"]),
            inner | st.just("Dense"),
            max_size=3,
        )
    ),
    max_leaves=12,
)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("  ", "\u00a0\u00a0").replace("café", "\u201ccafé\u201d").encode(),
        f"```yaml\n{CLEAN}```\n".encode(),
        f"---\n{CLEAN}---\n".encode(),
        json.dumps(MEANING, indent="\t").encode("utf-8-sig"),
    ],
)
def test_a_spec_means_the_same_however_it_was_saved(content):
    assert read_document(content) == MEANING


def test_a_guessed_encoding_is_named(caplog):
    assert read_document(CLEAN.replace("café", "Łódź").encode("cp1250"))["name"] == "Łódź"
    assert "read as Windows-1250" in caplog.text


def test_words_and_dates_stay_text():
    assert read_document("a: no\nb: 2024-01-01\nc: 1:30\nd: 010") == {
        "a": "no",
        "b": "2024-01-01",
        "c": "1:30",
        "d": 10,
    }


def test_anchors_and_merges():
    assert read_document("a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}")["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize("text", ["search:\n  seed: 1\n  seed: 2", '{"search": {\n"seed": 1,\n"seed": 2}}'])
def test_a_repeated_key_is_refused_with_both_places(text):
    with pytest.raises(InputError, match=r"search\.seed: .*line 2.*line 3"):
        read_document(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n\tb: 1", "line 2.*spaces, not tabs"),
        ("a: !!python/object/apply:print [1]", "tags are not read"),
        ('{"a": NaN}', "not a number"),
        ('{"a": "\\u0000"}', "cannot be stored"),
        ('// why\n{\n"a": 1}', "Comments start with #"),
        ("a: 1\n---\nb: 2", "one YAML document"),
        ("a: &a [*a]", "No anchor"),
    ],
)
def test_bad_text_names_its_fault(text, message):
    with pytest.raises(InputError, match=message):
        read_document(text)


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30)),
        "[" * 500 + "]" * 500,
        "a: " + "x" * 300_000,
    ],
    ids=["aliases", "depth", "size"],
)
def test_limits(text):
    with pytest.raises(TooLargeError):
        read_document(text)


@given(documents)
def test_written_yaml_reads_back(document):
    assert read_document(write_yaml({"a": document})) == {"a": document}


@settings(max_examples=400)
@given(documents, documents)
def test_any_document_is_a_spec_or_a_fault_with_a_place(layer, value):
    try:
        spec = parse_spec({"dataset": "data", "model": {"layers": [layer]}, "training": {"optimizer": value}})
    except InputError as error:
        outcome = error.faults[0].field.startswith(("model", "training"))
    else:
        outcome = parse_spec(spec.document()) == spec
    assert outcome
