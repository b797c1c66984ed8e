"""Samples as the rows of a table, and recordings that are cut into windows."""

import gzip
import re

import numpy as np
import pytest

from cnntune.dataset.decoders.samples import samples_in
from cnntune.spec.errors import InputError, TooLargeError
from cnntune.spec.limits import Limits
from tests.dataset.files import noise, skipped, sources, warnings
from tests.dataset.layouts import build, labels, on

PIXELS = np.random.default_rng(0).integers(256, size=(30, 64))
SERIES = noise(30, 20).astype(float).round(4)
Y = np.arange(30) % 3


def lines(header, *columns, delimiter=","):
    table = [[cell for column in row for cell in np.ravel(column).tolist()] for row in zip(*columns, strict=True)]
    return [delimiter.join(map(str, row)) for row in ([header] if header else []) + table]


def named(samples):
    return zip(*((sample.name, sample.inputs[0]) for sample in samples), strict=True)


def numbered(stem, count):
    return [f"{stem}{index}" for index in range(count)]


def test_pixels_beside_an_unlabelled_test_table_and_a_form(pack, data):
    tables = {
        "train.csv": lines(["label", *numbered("pixel", 64)], Y, PIXELS),
        "test.csv": lines(numbered("pixel", 64), PIXELS[:4]),
        "sample_submission.csv": lines(["ImageId", "Label"], range(1, 5), [0] * 4),
    }
    packed = pack(build(data, [], **tables))
    assert (packed.info.kind, packed.x.dtype, skipped(packed)) == ("images", np.uint8, {"test.csv": "it has no labels"})
    assert (packed.x.reshape(30, 64).tolist(), packed.y.tolist()) == (PIXELS.tolist(), Y.tolist())
    assert packed.source(3) == "train.csv, line 5"
    names, samples = named(samples_in(data / "test.csv", packed.info))
    assert np.array_equal(samples, packed.x[:4])
    assert names[0].endswith("test.csv, line 2")


def test_pixels_in_one_cell_with_a_column_for_the_split(pack, data):
    usage = np.repeat(["Training", "PublicTest", "PrivateTest"], [18, 6, 6])
    cells = [" ".join(map(str, row)) for row in PIXELS]
    packed = pack(
        build(data, [], **{"faces.csv": lines(["emotion", "pixels", "Usage"], Y, cells, usage)}) / "faces.csv"
    )
    assert (packed.x.reshape(30, 64).tolist(), packed.y.tolist()) == (PIXELS.tolist(), Y.tolist())
    assert [side.tolist() for side in packed.split(0.2, 0.1, 0)] == [[*range(18)], [*range(18, 24)], [*range(24, 30)]]


@pytest.mark.parametrize("in_planes", [False, True])
def test_colour_pixels_in_either_order(pack, data, in_planes):
    images = (np.arange(30)[:, None, None, None] + np.arange(16).reshape(4, 4, 1) * 2 + [0, 90, 180]).astype(np.uint8)
    flat = (images.transpose(0, 3, 1, 2) if in_planes else images).reshape(30, -1)
    assert np.array_equal(
        pack(build(data, [], **{"t.csv": lines([*numbered("pixel", 48), "label"], flat, Y)})).x, images
    )


FORMS = {
    "label first": lambda y, x: lines(None, y, x, delimiter="\t"),
    "label last": lambda y, x: lines(None, x, y.astype(float)),
    "spaces": lambda y, x: lines(None, y, x, delimiter="  "),
    "ids": lambda y, x: lines(["", *numbered("X", 20), "y"], range(len(y)), x, y),
    "sorted columns and a total": lambda y, x: [
        *lines(["label", *sorted(numbered("t", 20))], y, x[:, np.argsort(numbered("t", 20))]),
        "Total" + ",1" * 20,
    ],
    "numbered header": lambda y, x: lines(range(21), x, y),
    "spreadsheet": lambda y, x: [
        "Beats;;",
        "",
        *(line.replace(".", ",") for line in lines(["class", *numbered("t", 20)], y, x, delimiter=";")),
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_series_in_each_row(pack, data, form):
    write = FORMS[form]
    packed = pack(
        build(data, [], **{"ECG_TRAIN.txt": write(Y[:21], SERIES[:21]), "ECG_TEST.txt": write(Y[21:], SERIES[21:])})
    )
    np.testing.assert_allclose(packed.x, SERIES[..., None], rtol=1e-6)
    assert (packed.y.tolist(), packed.split(0.2, 0.1, 0).test.tolist()) == (Y.tolist(), [*range(21, 30)])
    assert np.array_equal(list(named(samples_in(data / "ECG_TEST.txt", packed.info)))[1], packed.x[21:])


def test_several_channels_in_each_row(pack, data):
    packed = pack(build(data, [], **{"t.csv": lines([*numbered("ax", 10), *numbered("ay", 10), "label"], SERIES, Y)}))
    np.testing.assert_allclose(packed.x, SERIES.reshape(30, 2, 10).transpose(0, 2, 1), rtol=1e-6)


def test_labels_and_subjects_in_files_of_their_own(pack, data):
    tables = {
        "train/X_train.txt": lines(None, SERIES, delimiter=" "),
        "train/y_train.txt": Y + 1,
        "train/subject_train.txt": np.arange(30) // 6,
    }
    packed = pack(build(data, [], **tables), group_by="subject")
    np.testing.assert_allclose(packed.x[..., 0], SERIES, rtol=1e-6)
    assert (packed.y.tolist(), packed.groups.tolist()) == (Y.tolist(), (np.arange(30) // 6).tolist())
    with pytest.raises(InputError, match="differ in their number of rows"):
        pack(build(data, [], **{"train/y_train.txt": Y[1:]}))


def test_bad_rows_are_named_and_a_copy_of_the_label_is_no_input(pack, data):
    table = lines(["a", "b", "class_number", "class"], SERIES[:, :2], Y, np.array(list("xyz"))[Y])
    table[3], table[4] = "1,2 kg,2,z", "1,,0,x"
    packed = pack(build(data, [], **{"t.csv": table}))
    assert skipped(packed) == {"t.csv, line 4": "'2 kg' is not a number", "t.csv, line 5": "it holds NaN or infinity"}
    np.testing.assert_allclose(packed.x, np.delete(SERIES[:, :2], [2, 3], axis=0), rtol=1e-6)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (lines(None, Y, SERIES, Y[::-1] % 2), "any of these columns: 1, 22"),
        (lines(["image_id", "age", "label"], numbered("a", 30), range(30), Y), "seems to name files"),
        (lines(["a", "label"], ['"1,234"'] * 30, Y), "line 2: the comma"),
    ],
)
def test_what_is_ambiguous_is_refused(pack, data, table, message):
    with pytest.raises(InputError, match=message):
        pack(build(data, [], **{"t.csv": table}))


def test_a_damaged_first_row_is_named(pack, data):
    table = lines(["label", *numbered("step", 20)], Y, SERIES)
    table[1] = table[1].rpartition(",")[0] + ",(375.98)"
    packed = pack(build(data, [], **{"series.csv": table}))
    assert (packed.info.samples, list(skipped(packed))) == (29, ["series.csv, line 2"])


def test_a_compressed_table_is_held_to_the_limit(pack, data):
    (data / "t.csv.gz").write_bytes(
        gzip.compress("\n".join(lines(["a", "b", "label"], Y, Y * 0, Y % 2) * 200).encode())
    )
    with pytest.raises(TooLargeError):
        pack(data, Limits(unpacked_bytes=5000))


def recording(people, length=40):
    """The channel `row` numbers the rows, so a window shows which it holds."""
    count = people * 2 * length
    row = np.arange(count)
    return (
        row // (2 * length),
        np.array(["sit", "walk"])[row // length % 2],
        row * 0.02,
        row,
        noise(count).astype(float),
    )


def check_windows(packed, activity, window):
    """Each window is unbroken and has its rows' label, and no row is on two sides."""
    rows = packed.x[..., 0].astype(int)
    assert (packed.info.shape, set(np.diff(rows).ravel())) == ((window, 2), {1})
    assert (activity[rows] == np.array(list(packed.info.classes))[packed.y, None]).all()
    for seed in range(3):
        used = [set(rows[side].ravel()) for side in packed.split(0.2, 0.1, seed)]
        assert all(used)
        assert sum(map(len, used)) == len(set(rows.ravel()))
    return rows


HEADER = ["user", "activity", "timestamp", "row", "z"]


def test_a_recording_is_split_by_person(pack, data):
    columns = recording(6)
    packed = pack(build(data, [], **{"log.csv": lines(HEADER, *columns)}), window=16)
    rows = check_windows(packed, columns[1], 16)
    assert (len(rows), packed.source(1)) == (48, "log.csv, lines 10-25")
    assert sum(len(set(columns[0][rows[side, 0]])) for side in packed.split(0.2, 0.1, 0)) == 6
    assert packed.info.origin == "Labels from the column activity of log.csv; split drawn by user."
    names, samples = named(samples_in(data / "log.csv", packed.info))
    assert np.array_equal(samples[:4], packed.x[:4])
    assert names[1].endswith("lines 10-25")


@pytest.mark.parametrize("line", [1, 20])
def test_another_spelling_of_a_label_does_not_break_a_recording(pack, data, line):
    table = lines(HEADER, *recording(6))
    table[line] = table[line].replace("sit", "SIT")
    info = pack(build(data, [], **{"log.csv": table}), window=16).info
    assert (info.classes, info.groups) == ({"sit": 24, "walk": 24}, 6)


def test_a_recording_needs_no_options_and_no_header(pack, data):
    columns = recording(6)
    packed = pack(build(data, [], **{"raw.txt": [f"{line};" for line in lines(None, *columns)]}))
    check_windows(packed, columns[1], 40)


def test_one_long_recording_is_split_into_blocks(pack, data):
    columns = recording(1, 400)[1:]
    packed = pack(build(data, [], **{"log.csv": lines(HEADER[1:], *columns)}), window=10, stride=2)
    check_windows(packed, columns[0], 10)
    assert packed.info.origin.endswith("The same recordings are on every side, so scores do not cover new ones.")


def test_no_window_spans_a_pause_or_a_bad_row(pack, data):
    columns = recording(4)
    table = lines(HEADER, *columns)
    table[21] = table[21].rpartition(",")[0] + ",n/a"
    del table[51:65]
    packed = pack(build(data, [], **{"log.csv": table}), window=8, stride=1)
    assert not {20, *range(50, 64)} & set(check_windows(packed, columns[1], 8).ravel())
    assert "log.csv, line 22" in warnings(packed)


@pytest.mark.parametrize("listed", [False, True])
def test_a_file_for_each_recording(pack, data, listed):
    _, activity, *columns = recording(4)
    names = {f"{'rec' if listed else activity[n * 40]}/{n}.csv": slice(n * 40, n * 40 + 40) for n in range(8)}
    tables = {name: lines(HEADER[2:], *(column[part] for column in columns)) for name, part in names.items()}
    if listed:
        tables["index.csv"] = lines(["file", "label"], list(names), activity[::40])
    packed = pack(build(data, [], **tables) / ("index.csv" if listed else ""), window=20)
    check_windows(packed, activity, 20)
    assert len(set(zip(packed.groups.tolist(), (source.split(",")[0] for source in sources(packed)), strict=True))) == 8


def test_recordings_keep_their_own_sides(pack, data):
    columns = recording(4)
    table = lines(HEADER, *columns)
    packed = pack(build(data, [], **{"train.csv": table[:241], "test.csv": table[:1] + table[241:]}), window=16)
    check_windows(packed, columns[1], 16)
    assert on(packed, "test") == {source for source in labels(packed) if source.startswith("test.csv")}


def test_a_windows_target_is_that_of_its_last_row(pack, data):
    user, _, time, row, z = recording(4)
    build(data, [], **{"log.csv": lines(["user", "time", "row", "z", "wear"], user, time, row, z, row / 4)})
    packed = pack(data, window=10, label_column="wear", task="regression")
    assert np.array_equal(packed.y[:, 0], packed.x[:, -1, 0] / 4)


def test_a_window_that_no_run_of_rows_fills_is_refused(pack, data):
    with pytest.raises(InputError, match=re.escape("after a median of 40 rows")):
        pack(build(data, [], **{"log.csv": lines(HEADER, *recording(3))}), window=64)
