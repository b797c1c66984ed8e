"""Layouts in which data sets are published. Each test checks every file's label and side."""

import json

import numpy as np
import pytest

from cnntune.spec.errors import InputError
from tests.dataset.files import skipped, sources, warnings
from tests.dataset.layouts import build, labels, on, png, sides

BIRDS = ("owl", "wren")


def files(form, count=12, classes=BIRDS):
    """Each file's name and class."""
    return {
        form.format(n=n, c=classes[n % len(classes)], k=n % len(classes)): classes[n % len(classes)]
        for n in range(count)
    }


def rows(labelled, form="{name},{label}", header="file,label"):
    lines = [
        form.format(path=path, name=path.rpartition("/")[2], id=path.rpartition("/")[2][:-4], label=label)
        for path, label in labelled.items()
    ]
    return [header, *lines] if header else lines


UNLABELLED = files("test/{n}.png", 16)


@pytest.mark.parametrize(
    "form",
    ["train/{c}.{n}.png", "train/train/{c}_{n}.png", "train/{c}{n}.png", "train/{c} ({n}).png", "train/{c}/{n}.png"],
)
@pytest.mark.parametrize("answers", ["sample_submission.csv", "sampleSubmission.csv", "guesses.csv", None])
def test_an_unlabelled_test_folder_and_its_form_are_left_out(pack, data, form, answers):
    train = files(form)
    tables = {answers: rows(UNLABELLED, "{id},0.5", "id,label")} if answers else {}
    packed = pack(build(data, [*train, *UNLABELLED], **tables))
    assert (labels(packed), packed.info.own_split) == (train, {})
    assert skipped(packed).keys() >= UNLABELLED.keys()
    assert "16 files have no label" in warnings(packed)
    assert np.array_equal(packed.x[:, 0, 0, 0], [list(train).index(source) for source in sources(packed)])


@pytest.mark.parametrize(
    "names",
    [
        [*files("train/{n}.png"), *files("test/{n}.png")],
        [*files("train_images/IMG_{n}.png"), *files("test_images/DSC_{n}.png")],
        [*files("images_part_1/a{n}x.png"), *files("images_part_2/b{n}x.png")],
        [*files("train/{n}.png"), *files("test/{c}/{n}.png")],
        [*files("images/{n}.png"), *files("masks/{n}.png")],
    ],
)
def test_sides_and_containers_are_never_classes(pack, data, names):
    with pytest.raises(InputError, match=r"no labels|cannot be told"):
        pack(build(data, names))


@pytest.mark.parametrize(
    "classes",
    [
        ("train", "bus"),
        ("valid", "invalid"),
        ("control", "test"),
        ("freight train", "test tube", "car"),
        ("mask", "no_mask"),
    ],
)
def test_classes_that_only_sound_like_sides(pack, data, classes):
    expected = files("{c}/{n}.png", classes=classes)
    assert labels(pack(build(data, expected))) == expected


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train/{c}_{n}.png", "test/{c}_{n}.png"),
        ("{c}/train/{n}.png", "{c}/test/{n}.png"),
        ("train_{c}/{n}.png", "test_{c}/{n}.png"),
        ("{c}/{n}.png", "test/{c}/{n}.png"),
        ("seg_train/seg_train/{c}/{n}.png", "seg_test/seg_test/{c}/{n}.png"),
        ("x/train/{c}/images/{n}.png", "x/test/{c}/images/{n}.png"),
    ],
)
def test_sides_from_folders(pack, data, train, test):
    train, test = files(train), files(test, 6)
    packed = pack(build(data, train | test))
    assert (labels(packed), on(packed, "test")) == (train | test, test.keys())


@pytest.mark.parametrize(
    "extra", ["test/unknown/{n}.png", "test/test/{n}.png", "unlabeled/{n}.png", "train/{c}/masks/{n}.png"]
)
def test_files_that_are_no_samples(pack, data, extra):
    train = files("train/{c}/images/{n}.png")
    assert labels(pack(build(data, [*train, *files(extra)]))) == train


def test_a_table_for_the_training_side_whose_ids_the_test_side_has_too(pack, data):
    train = files("train/{n}.png")
    tables = {"trainLabels.csv": rows(train, "{id},{label}", "id,label"), "test.csv": rows(UNLABELLED, "{id}", "id")}
    packed = pack(build(data, [*train, *UNLABELLED], **tables))
    assert (labels(packed), packed.info.own_split) == (train, {})
    assert packed.info.origin == "Labels from the column label of trainLabels.csv; split drawn at random."


@pytest.mark.parametrize(
    ("train_table", "test_table", "form"),
    [
        ("train.csv", "test.csv", "{name},{label}"),
        ("meta/Training_set.csv", "meta/test_labels.csv", "{id},{label}"),
        ("train/labels.csv", "test/labels.csv", "{name},{label}"),
    ],
)
def test_a_table_for_each_side(pack, data, train_table, test_table, form):
    train, test = files("train/{n}.png"), files("test/{n}.png", 6, BIRDS[::-1])
    packed = pack(build(data, train | test, **{train_table: rows(train, form), test_table: rows(test, form)}))
    assert (labels(packed), on(packed, "test")) == (train | test, test.keys())


def test_class_folders_for_training_and_a_table_for_the_held_out_side(pack, data):
    train, held_out = files("train/{c}/images/a{n}.png"), files("val/images/v{n}.png", 6)
    tables = {"val/val_annotations.txt": rows(held_out, "{name}\t{label}\t0\t9", None)}
    tables |= {
        f"train/{bird}/{bird}_boxes.txt": rows({p: c for p, c in train.items() if c == bird}, "{name}\t1\t5", None)
        for bird in BIRDS
    }
    packed = pack(build(data, train | held_out, **tables))
    assert (labels(packed), on(packed, "validation")) == (train | held_out, held_out.keys())


def test_a_table_in_each_of_many_folders(pack, data):
    batches = [files(f"day{day}/{{n}}.png", 2, BIRDS[:: 1 - day % 2 * 2]) for day in range(45)]
    expected = {path: label for batch in batches for path, label in batch.items()}
    build(data, expected, **{f"day{day}/labels.csv": rows(batch) for day, batch in enumerate(batches)})
    assert labels(pack(data)) == expected


@pytest.mark.parametrize("withheld", ["", "-1", "owl"])
def test_withheld_test_labels_are_not_a_test_set(pack, data, withheld):
    train = files("train/{n}.png")
    lines = rows(train, "{path},{label},train", "path,label,split") + rows(
        UNLABELLED, f"{{path}},{withheld},test", None
    )
    assert labels(pack(build(data, train | UNLABELLED, **{"all.csv": lines}))) == train


def test_one_hot_columns_are_matched_by_heading(pack, data):
    train, valid = files("train/t{n}.png", 12, "bca"), files("valid/v{n}.png", 6, "ab")

    def table(labelled, order):
        lines = (", ".join([path[6:], *("01"[label == name] for name in order)]) for path, label in labelled.items())
        return [f"filename, {', '.join(order)}", *lines]

    packed = pack(
        build(
            data, train | valid, **{"train/_classes.csv": table(train, "cab"), "valid/_classes.csv": table(valid, "ba")}
        )
    )
    assert (labels(packed), on(packed, "validation")) == (train | valid, valid.keys())
    assert (packed.info.task, list(packed.info.classes)) == ("classification", ["c", "a", "b"])


@pytest.mark.parametrize("ending", ["jsonl", "json", "parquet"])
def test_records_in_each_sides_folder(pack, data, ending):
    train, test = files("train/é{n}.png"), files("test/é{n}.png", 6, BIRDS[::-1])
    build(data, train | test)
    for side, labelled in (("train", train), ("test", test)):
        records = [{"label": label, "file_name": path.partition("/")[2]} for path, label in labelled.items()]
        path = data / side / f"metadata.{ending}"
        if ending == "parquet":
            import pyarrow.parquet

            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
        else:
            path.write_text(json.dumps(records, indent=1) if ending == "json" else "\n".join(map(json.dumps, records)))
    packed = pack(data)
    assert (labels(packed), on(packed, "test")) == (train | test, test.keys())


@pytest.mark.parametrize(
    "lists",
    [
        {"validation_list.txt": slice(4), "testing_list.txt": slice(4, 8)},
        {"meta/val.txt": slice(4), "meta/test.txt": slice(4, 8), "meta/train.txt": slice(8, 20)},
        {"val1.txt": slice(4), "test1.txt": slice(4, 8), "val2.txt": slice(8, 12), "test2.txt": slice(12, 16)},
    ],
)
@pytest.mark.parametrize("suffix", [".png", ""])
def test_a_split_from_lists_of_files(pack, data, lists, suffix):
    expected = files("{c}/shot {n}.png", 20)
    names = list(expected)
    tables = {table: [name[:-4] + suffix for name in names[part]] for table, part in lists.items()}
    packed = pack(build(data, [*names, "_background_noise_/hum.png"], **tables))
    assert labels(packed) == expected
    assert (on(packed, "validation"), on(packed, "test")) == (set(names[:4]), set(names[4:8]))


@pytest.mark.parametrize(("heading", "values"), [("set", ("train", "val")), ("is_valid", ("False", "True"))])
def test_a_split_from_a_table_beside_class_folders(pack, data, heading, values):
    expected = files("{c}/{n}.png")
    lines = [f"path,{heading}", *(f"{path},{values[index < 4]}" for index, path in enumerate(expected))]
    packed = pack(build(data, expected, **{"parts.csv": lines}))
    assert (labels(packed), on(packed, "validation")) == (expected, set(list(expected)[:4]))


@pytest.mark.parametrize("form", ["audio/fold{fold}/{n}.png", "audio/{n}.png"])
def test_published_folds_stay_whole(pack, data, form):
    folds = {form.format(fold=n // 4 + 1, n=n): n // 4 for n in range(40)}
    lines = [
        f"{path.rpartition('/')[2]},{fold + 1},{n % 2},{BIRDS[n % 2]}" for n, (path, fold) in enumerate(folds.items())
    ]
    packed = pack(build(data, folds, **{"metadata/all.csv": ["slice_file_name,fold,classID,class", *lines]}))
    assert labels(packed) == {path: BIRDS[n % 2] for n, path in enumerate(folds)}
    assert packed.folds.tolist() == [folds[source] for source in sources(packed)]
    for seed in range(3):
        assert len({(folds[path], side) for path, side in sides(packed, seed).items()}) == 10
    assert packed.info.origin.endswith("split drawn by the column fold.")


def test_a_speaker_in_the_names_stays_on_one_side(pack, data):
    names = [f"{word}/s{speaker}_nohash_{take}.png" for word in BIRDS for speaker in range(8) for take in range(2)]
    build(data, names)
    for options in ({}, {"group_by": 1}):
        assert len({(path.split("/")[1][:2], side) for path, side in sides(pack(data, **options)).items()}) == 8


def test_fields_of_names_that_could_each_be_the_label(pack, data):
    digits = {
        f"{digit}_{who}_{take}.png": str(digit) for digit in range(3) for who in ("ann", "bo") for take in range(4)
    }
    with pytest.raises(InputError, match=r"(?s)3 labels.*label_column=1.*ann, bo.*label_column=2"):
        pack(build(data, digits))
    assert labels(pack(data, labels_from="names", label_column=1)) == digits


def test_names_of_several_words(pack, data):
    expected = files("images/{c}_{n}.png", 12, ("great_tit", "blue_tit", "Wren"))
    assert labels(pack(build(data, expected))) == expected


def test_the_same_classes_inside_each_patients_folder(pack, data):
    expected = {path: c for patient in range(900, 904) for path, c in files(f"{patient}/{{c}}/{{n}}.png", 4).items()}
    with pytest.raises(InputError, match="labels_from=innermost_folders"):
        pack(build(data, expected))
    assert labels(pack(data, labels_from="innermost_folders")) == expected


def test_lists_with_a_fine_and_a_coarse_class(pack, data):
    kinds = ("Tit/Blue", "Tit/Great", "Owl/Barn")
    parts = {side: files(f"{side}/{{c}}/{{n}}.png", 9, kinds) for side in ("train", "val")}
    tables = {
        f"{side}.txt": [f"{p}, {kinds.index(c)}, {int(c == kinds[0])}" for p, c in part.items()]
        for side, part in parts.items()
    }
    with pytest.raises(InputError, match=r"(?s)3 labels.*label_column=2.*Owl, Tit.*labels_from=folders"):
        pack(build(data, parts["train"] | parts["val"], **tables))
    packed = pack(data, label_column=2)
    assert labels(packed) == {p: str(kinds.index(c)) for part in parts.values() for p, c in part.items()}
    assert on(packed, "validation") == parts["val"].keys()


def test_a_table_that_contradicts_the_folders(pack, data):
    in_folders = files("{c}/{n}.png")
    in_table = {path: BIRDS[n < 6] for n, path in enumerate(in_folders)}
    with pytest.raises(InputError, match="labels_from=folders"):
        pack(build(data, in_folders, **{"labels.csv": rows(in_table)}))
    assert labels(pack(data, labels_from="folders")) == in_folders
    assert labels(pack(data, labels_from="table")) == in_table


def test_row_numbers_beside_class_folders_are_not_labels(pack, data):
    expected = files("images/{c}/{n}.png")
    assert (
        labels(pack(build(data, expected, **{"images.txt": [f"{path[7:]},{n}" for n, path in enumerate(expected)]})))
        == expected
    )


def test_captions_are_not_classes(pack, data):
    names = files("{n}.png")
    with pytest.raises(InputError, match="label_column=text"):
        pack(build(data, names, **{"metadata.csv": rows(names, "{name},bird number {id}", "file_name,text")}))


def test_a_named_encoding_overrides_the_guess(pack, data):
    expected = files("{n}.png", classes=("猫", "犬"))
    (build(data, expected) / "labels.csv").write_bytes("\n".join(rows(expected)).encode("cp932"))
    assert "set dataset.encoding" in warnings(pack(data))
    packed = pack(data, encoding="cp932")
    assert (labels(packed), "encoding" in warnings(packed)) == (expected, False)


def test_a_line_that_is_not_json_is_named(pack, data):
    lines = [json.dumps({"file_name": name, "label": label}) for name, label in files("{n}.png").items()]
    (
        build(data, files("{n}.png"), **{"metadata.jsonl": [*lines[:5], lines[5][:-3], *lines[6:]]}) / "x.png"
    ).write_bytes(png(99))
    with pytest.raises(InputError, match=r"metadata\.jsonl, line 6"):
        pack(data)
