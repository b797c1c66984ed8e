"""Samples that have several tags."""

import json

import numpy as np
import pytest

from cnntune.dataset.packed import layout
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.errors import InputError
from tests.dataset.files import noise, sources
from tests.dataset.layouts import answer, build, labels


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_a_multi_hot_array(pack_arrays, dtype):
    y = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1], [0, 0, 1]])
    packed = pack_arrays(noise(4, 5), y.astype(dtype))
    assert (packed.info.task, packed.info.outputs, packed.y.dtype) == ("multilabel", 3, np.uint8)
    assert (packed.info.classes, packed.y.tolist()) == ({"0": 1, "1": 1, "2": 3}, y.tolist())


def test_one_hot_rows_are_classes_unless_the_task_says_otherwise(pack_arrays):
    y = np.eye(3)[np.arange(9) % 3]
    assert pack_arrays(noise(9, 5), y).info.task == "classification"
    assert pack_arrays(noise(9, 5), y, task="multilabel").y.tolist() == y.tolist()
    with pytest.raises(InputError, match="either 0 or 1, but one is 2"):
        pack_arrays(noise(9, 5), y * 2, task="multilabel")


@pytest.mark.parametrize("seed", range(3))
def test_every_tag_has_its_share_of_each_side(pack_arrays, seed):
    y = np.random.default_rng(seed).random((2000, 6)) < [0.5, 0.3, 0.2, 0.05, 0.02, 0.006]
    split = pack_arrays(noise(2000, 2), y).split(0.2, 0.1, seed)
    for side, share in zip(split, (0.7, 0.2, 0.1), strict=True):
        assert y[side].any(axis=0).all()
        np.testing.assert_allclose(y[side].sum(axis=0), share * y.sum(axis=0), atol=2, rtol=0.1)


def test_a_set_remembers_its_rows_and_groups(pack_arrays):
    x = noise(6, 2)
    x[1] = np.nan
    packed = pack_arrays(x, np.arange(6) % 2, np.array(list("bbacca")))
    assert sources(packed) == [f"x.npy[{row}]" for row in (0, 2, 3, 4, 5)]
    assert (packed.groups.tolist(), packed.folds) == ([0, 1, 2, 2, 1], None)
    assert packed.info.origin == "Labels from y.npy; split drawn by groups."
    (packed.folder / layout.SOURCES).unlink()
    assert PackedSet.open(packed.folder).source(0) is None


TAGS = [{"fog"}, {"road", "fog"}, {"lake"}, {"lake", "road"}, {"road"}, {"fog", "lake", "road"}] * 2
NAMES = [f"{index}.png" for index in range(len(TAGS))]


@pytest.mark.parametrize("write", [" ".join, "|".join, "; ".join, ",".join, repr, json.dumps])
def test_tags_in_a_cell(pack, data, write):
    cells = [write(sorted(tags)).replace('"', '""') for tags in TAGS]
    lines = ["image,tags", *(f'{name},"{cell}"' for name, cell in zip(NAMES, cells, strict=True))]
    packed = pack(build(data, NAMES, **{"train.csv": lines}))
    assert labels(packed) == dict(zip(NAMES, TAGS, strict=True))
    assert (packed.info.task, packed.info.classes) == ("multilabel", {"fog": 6, "lake": 6, "road": 8})


@pytest.mark.parametrize("marks", [("0", "1"), ("-1", "1"), ("False", "True"), ("0.0", "1.0"), ("0e+00", "1e+00")])
def test_a_column_for_each_tag(pack, data, marks):
    order = ("road", "fog", "lake")
    lines = [
        ",".join([name, *(marks[tag in tags] for tag in order), f"p{name[0]}"])
        for name, tags in zip(NAMES, TAGS, strict=True)
    ]
    packed = pack(build(data, NAMES, **{"t.csv": [f"id,{','.join(order)},PatientID", *lines]}))
    assert (labels(packed), tuple(packed.info.classes)) == (dict(zip(NAMES, TAGS, strict=True)), order)


def test_a_row_for_each_tag(pack, data):
    lines = [f"{name},{tag}" for name, tags in zip(NAMES, TAGS, strict=True) for tag in tags]
    assert labels(pack(build(data, NAMES, **{"t.csv": ["file,label", *lines]}))) == dict(zip(NAMES, TAGS, strict=True))


@pytest.mark.parametrize(
    "classes",
    [
        ["golden retriever", "labrador retriever", "pug"],
        ["red shirt", "red dress", "blue shirt", "blue dress", "green shirt", "green dress"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "crane"],
        ["Apple Red 1", "Apple Red 2", "Apple Golden 1", "Apple Golden 2", "Kiwi", "Apple Gala"],
    ],
)
def test_a_name_of_several_words_is_one_class(pack, data, classes):
    expected = {name: classes[index % len(classes)] for index, name in enumerate(NAMES)}
    assert (
        labels(pack(build(data, NAMES, **{"t.csv": [f'{name},"{label}"' for name, label in expected.items()]})))
        == expected
    )


def test_numbered_tags(pack, data):
    cells = ["16 0", "7 1 2", "5", "0"] * 3
    packed = pack(build(data, NAMES, **{"t.csv": [f"{name},{cell}" for name, cell in zip(NAMES, cells, strict=True)]}))
    assert labels(packed) == {name: set(cell.split()) for name, cell in zip(NAMES, cells, strict=True)}
    build(data, NAMES, **{"t.csv": [f"{name};{('1', '2', '1,2', '2,1')[n % 4]}" for n, name in enumerate(NAMES)]})
    with pytest.raises(InputError, match="two tags or a fraction"):
        pack(data)


def test_one_label_made_of_others_is_asked_about(pack, data):
    build(data, NAMES, **{"t.csv": [f"{name},{('sea', 'lion', 'sea lion')[n % 3]}" for n, name in enumerate(NAMES)]})
    with pytest.raises(InputError, match="task=multilabel"):
        pack(data)
    assert pack(data, task="multilabel").info.classes == {"lion": 8, "sea": 8}
    assert pack(data, task="classification").info.classes == {"lion": 4, "sea": 4, "sea lion": 4}


def test_names_that_are_partly_other_labels_are_asked_about(pack, data):
    kinds = ["dog", "hot dog", "cat", "big cat"]
    build(data, NAMES, **{"t.csv": [f"{name},{kinds[n % 4]}" for n, name in enumerate(NAMES)]})
    assert set(pack(data, **answer(pack, data, "One class each")).info.classes) == set(kinds)
