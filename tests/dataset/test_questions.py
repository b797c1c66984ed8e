"""Data that could be misread is read rightly, or gets a question whose answers work."""

import json

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image, ImageDraw

from cnntune.dataset.decoders.samples import read_sample
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits
from tests.dataset.files import noise, place, scenery, skipped, sources, warnings, write_classes, write_image
from tests.dataset.layouts import answer, build, divided, labels, on, png, question


def blob(number, level=255):
    picture = Image.new("L", (48, 48))
    ImageDraw.Draw(picture).ellipse((number % 9, number % 7, 26 + number % 11, 30 + number % 13), level)
    return picture


@pytest.mark.parametrize(
    ("mask", "level"),
    [
        ("{kind}/scan{n}_mask.png", 255),
        ("{kind}/scan{n}_lesion.jpg", 255),
        ("{kind}/outlines/scan{n}.png", 1),
        ("regions/{kind}/scan{n}.png", 3),
        ("{kind}/scan{n}.bmp", 255),
    ],
)
def test_masks_are_told_by_their_content(pack, data, mask, level):
    scans = {f"{kind}/scan{n}.png": kind for kind in ("cyst", "clear") for n in range(12)}
    for number, path in enumerate(scans):
        scenery(number).save(place(data / path))
        blob(number, level * (scans[path] == "cyst")).save(place(data / mask.format(kind=scans[path], n=number % 12)))
    packed = pack(data)
    assert (labels(packed), set(skipped(packed).values())) == (scans, {"it is a mask"})
    assert "24 files are masks" in warnings(packed)


@pytest.mark.parametrize("other", ["mask", "drawing"])
def test_photos_of_masks_and_line_drawings_are_samples(pack, data, other):
    for n in range(12):
        scenery(n).save(place(data / "face" / f"{n}.png"))
        drawing = Image.new("L", (48, 48), 255)
        ImageDraw.Draw(drawing).ellipse((n, 3, 30 + n, 40), outline=0)
        (scenery(50 + n) if other == "mask" else drawing).save(place(data / other / f"{n}.png"))
    assert pack(data).info.classes == {"face": 12, other: 12}


def test_folders_of_people_are_not_taken_for_classes(pack, data):
    moods = {
        f"Speaker-{who}/{mood}-{take}-{who}.png": str(mood)
        for who in range(11, 17)
        for mood in (1, 2, 3)
        for take in range(4)
    }
    packed = pack(data, **answer(pack, build(data, moods), "Field 1"))
    assert (labels(packed), divided(packed, lambda source: source[:10])) == (moods, set())
    assert len(pack(data, **answer(pack, data, "The class folders")).info.classes) == 6


def test_outer_and_inner_folders_that_could_both_be_classes(pack, data):
    kinds = {"fruit": ("apple", "pear"), "root": ("beet", "leek")}
    build(data, [f"{outer}/{inner}/{n}.png" for outer in kinds for inner in kinds[outer] for n in range(4)])
    assert [len(pack(data, **options).info.classes) for options in question(pack, data).values()] == [2, 4]


@pytest.mark.parametrize("how", ["", "visits.csv"])
def test_a_table_of_only_patients_and_dates_has_no_labels(pack, data, how):
    names = [f"s{n}.png" for n in range(24)]
    table = ["file,patient,taken", *(f"{name},P{n // 4},2024-03-0{1 + n % 3}" for n, name in enumerate(names))]
    with pytest.raises(InputError, match="no column that looks like labels"):
        pack(build(data, names, **{"visits.csv": table}) / how)


def test_training_on_one_class_is_refused(pack, data):
    build(data, [f"{folder}/{n}.png" for folder in ("train/sound", "test/sound", "test/dent") for n in range(10)])
    with pytest.raises(InputError, match="only one class, 'sound'"):
        pack(data)
    assert [len(side) for side in pack(data, **answer(pack, data, "Draw")).split(0.2, 0.1, 0)] == [21, 6, 3]


def test_uncertain_marks_are_asked_about(pack, data):
    rows = ["1.0,,0.0", ",1.0,-1.0", "1.0,0.0,1.0", ",,1.0"] * 3
    names = [f"x{n}.png" for n in range(12)]
    build(data, names, **{"t.csv": ["path,cough,rash,fever", *map(",".join, zip(names, rows, strict=True))]})
    counts = {label: pack(data, **options).info.classes for label, options in question(pack, data).items()}
    assert [list(own.values()) for own in counts.values()] == [[6, 3, 6], [6, 3, 9], [6, 0, 6]]


def test_lists_whose_names_say_what_they_hold(pack, data):
    names = [f"{n:04}.png" for n in range(40)]
    tables = {
        "attributes.txt": [
            "40",
            "Hat Scarf",
            *(f"{name} {1 - 2 * (n % 2):2} {1 - 2 * (n % 3 > 0):2}" for n, name in enumerate(names)),
        ],
        "eval_partition.txt": [f"{name} {(n >= 24) + (n >= 32)}" for n, name in enumerate(names)],
        "identity.txt": [f"{name} {700 + n // 4}" for n, name in enumerate(names)],
    }
    packed = pack(build(data, [f"faces/{name}" for name in names], **tables))
    assert (packed.info.classes, packed.info.groups) == ({"Hat": 20, "Scarf": 14}, 10)
    assert packed.info.own_split == {"train": 24, "validation": 8, "test": 8}


def test_amounts_in_names_are_offered_and_a_short_name_gets_no_wrong_label(pack, data):
    ages = np.random.default_rng(0).integers(1, 70, 80)
    names = [f"{age}_{'' if n == 0 else f'{n % 2}_'}{2 + n % 3}_2019{n * 977:06}.png" for n, age in enumerate(ages)]
    packed = pack(data, **answer(pack, build(data, names), "Field 1"))
    assert packed.y[:, 0].tolist() == [int(source.partition("_")[0]) for source in sources(packed)]
    assert (packed.info.samples, list(pack(data, **answer(pack, data, "Field 2")).info.classes)) == (80, ["0", "1"])


def test_names_that_a_labelling_tool_prefixed(pack, data):
    expected = {f"shots/DSC{n}.png": ("ok", "worn")[n % 2] for n in range(12)}
    rows = [
        f"{n},{label},/data/upload/7/{n * 99991:08x}-{path[6:]},{n / 3}"
        for n, (path, label) in enumerate(expected.items())
    ]
    assert labels(pack(build(data, expected, **{"export.csv": ["id,choice,image,lead_time", *rows]}))) == expected


@pytest.mark.parametrize("colours", [("white",), ("black",), ("white", "black")])
def test_a_shape_in_the_transparency_survives(pack, data, colours):
    for n in range(8):
        icon = Image.new("RGBA", (48, 48), colours[n % len(colours)])
        icon.putalpha(blob(n))
        icon.save(place(data / "ab"[n // 4] / f"{n}.png"))
    packed = pack(data)
    assert np.ptp(packed.x.reshape(8, -1), axis=1).min() > 120
    np.testing.assert_array_equal(read_sample(data / "a" / "0.png", packed.info).inputs[0], packed.x[0])


def test_a_held_out_table_beside_tables_of_boxes(pack, data):
    kinds = ("n01", "n02", "n03")
    train = {f"train/{kind}/images/{kind}_{n}.png": kind for kind in kinds for n in range(6)}
    held_out = {f"val/images/val_{n}.png": kinds[n % 3] for n in range(9)}
    tables = {
        "val/val_annotations.txt": [
            f"{path[11:]}\t{kind}\t{n}\t9\t30\t{40 + n}" for n, (path, kind) in enumerate(held_out.items())
        ]
    }
    tables |= {
        f"train/{kind}/{kind}_boxes.txt": [f"{kind}_{n}.png\t{n}\t{n + 2}\t{30 + n}\t{50 - n}" for n in range(6)]
        for kind in kinds
    }
    packed = pack(build(data, train | held_out, **tables))
    assert (labels(packed), on(packed, "validation")) == (train | held_out, held_out.keys())


def write_declared(path, names, numbers, first=0):
    rows = [{"image": {"bytes": png(first + n), "path": None}, "label": number} for n, number in enumerate(numbers)]
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
    table = pyarrow.Table.from_pylist(rows).replace_schema_metadata({"huggingface": json.dumps(features)})
    pyarrow.parquet.write_table(table, path)


@pytest.mark.parametrize(
    "names",
    [
        ["mould", "spot", "mould spot"],
        ["1.0", "0.5", "2"],
        ["a|b", "a", "b"],
        ["Oak", "oak", "none"],
        ["[1]", "[2]", "[3]"],
    ],
)
def test_declared_classes_are_never_guessed_again(pack, data, names):
    write_declared(data / "train.parquet", names, [0, 1, 2] * 4)
    write_declared(data / "unsupervised.parquet", names, [-1] * 50, first=12)
    packed = pack(data)
    assert (packed.info.task, list(packed.info.classes.items())) == ("classification", [(name, 4) for name in names])
    assert (packed.y.tolist(), packed.info.skipped_count) == ([0, 1, 2] * 4, 50)


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("label", list(range(18, 90, 6)) * 3),
        ("label", np.random.default_rng(0).binomial(40, 0.2, 400).tolist()),
        ("count", list(range(8)) * 4),
    ],
)
def test_whole_numbers_that_could_be_amounts_are_asked_about(pack, data, heading, values):
    names = [f"x{n}.png" for n in range(len(values))]
    build(data, names, **{"t.csv": [f"file,{heading}", *(f"x{n}.png,{value}" for n, value in enumerate(values))]})
    assert [pack(data, **options).info.task for options in question(pack, data).values()] == [
        "regression",
        "classification",
    ]


def test_the_numbers_of_many_classes_are_not(pack_arrays):
    assert len(pack_arrays(noise(600, 2), np.random.default_rng(0).integers(1, 41, 600)).info.classes) == 40


def test_volumes_are_asked_about(pack, data):
    np.savez(data / "set.npz", x=noise(6, 10, 12, 14), y=np.arange(6) % 2)
    assert [pack(data, **options).info.shape for options in question(pack, data).values()] == [
        (10, 12, 14),
        (12, 14, 10),
    ]


def test_rows_that_could_be_steps_in_time_are_asked_about(pack, data):
    rows = [f"{'ab'[n // 100 % 2]},{x},{y}" for n, (x, y) in enumerate(noise(800, 2))]
    build(data, [], **{"t.csv": ["label,left,right", *rows]})
    assert [pack(data, **options).info.shape for options in question(pack, data).values()] == [(2,), (100, 2)]


def test_an_option_for_tables_is_refused_on_photos(pack, data):
    with pytest.raises(InputError, match=r"dataset\.input_columns: This is for a table"):
        pack(write_classes(data), input_columns=("age",))


def test_one_picture_over_the_pixel_limit_is_skipped(pack, data):
    write_image(write_classes(data) / "cat" / "huge.png", 99, (50, 50))
    packed = pack(data, Limits(pixels=2000), image_size=6)
    assert (packed.info.samples, "over the limit" in skipped(packed)["cat/huge.png"]) == (10, True)


def test_a_target_keeps_its_precision(pack_arrays):
    y = 1e9 + np.arange(20) + 0.5
    assert pack_arrays(noise(20, 2), y).y[:, 0].tolist() == y.tolist()


def test_statistics_come_from_training_samples_alone(pack_arrays):
    x, y = noise(100, 3) ** 3, noise(100) ** 3
    packed = pack_arrays(x, y)
    train = packed.split(0.2, 0.1, 0).train
    np.testing.assert_allclose(packed.info.mean, x[train].mean(0), rtol=1e-5)
    np.testing.assert_allclose(packed.info.scaling.scale, 1 / x[train].std(0), rtol=1e-5)
    np.testing.assert_allclose(packed.info.target_mean, y[train].mean(), rtol=1e-5)
