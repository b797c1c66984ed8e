"""Folders and archives, their limits, and imports that fail or are killed."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import psutil
import pytest

from cnntune.cli.spec_argument import read_spec_argument, with_dataset_options
from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.errors import InputError, SetupError, TooLargeError
from cnntune.spec.limits import Limits
from cnntune.spec.sections.dataset import ImportOptions
from tests.dataset.files import contents, levels, place, skipped, warnings, write_classes, write_image


def upload(folder, format):
    """An archive with one wrapping folder, under a name that says nothing."""
    archive = shutil.make_archive(folder.parent / "archive", format, folder.parent, folder.name)
    return shutil.move(archive, folder.parent / "0af3")


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_gives_the_same_bytes_as_its_folder(pack, data, format):
    write_classes(data, ("cat", "héron"))
    from_archive, from_folder = contents(pack(upload(data, format))), contents(pack(data))
    assert from_archive.pop(layout.SOURCES) == from_folder.pop(layout.SOURCES).replace(b'"\n"', b'"\n"data/').replace(
        b'"', b'"data/', 1
    )
    assert from_archive == from_folder


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("length", [300, 4096])
def test_an_archive_that_is_cut_short_is_refused(pack, data, format, length):
    archive = upload(write_classes(data, each=100), format)
    os.truncate(archive, min(length, archive.stat().st_size - 100))
    with pytest.raises(InputError, match="cut short"):
        pack(archive)


def test_clutter_is_neither_class_nor_sample(pack, data):
    write_classes(data)
    for name in (".ipynb_checkpoints/0.png", "__MACOSX/cat/0.png", "cat/._0.png", "cat/.ipynb_checkpoints/0.png"):
        write_image(data / name, 99)
    for name in ("dog/Thumbs.db", "LICENSE.txt", "cat/notes.doc"):
        (data / name).write_text("words")
    write_image(data / "cover.png", 99)
    packed = pack(data)
    assert packed.info.classes == {"cat": 5, "dog": 5}
    assert skipped(packed) == {"cat/notes.doc": "it is not an image", "cover.png": "it is not in a class folder"}


def test_classes_sort_naturally_and_train_can_be_one(pack, data):
    packed = pack(write_classes(data, ("train", "c10", "Bus", "c2", "ant")))
    assert list(packed.info.classes) == ["ant", "Bus", "c2", "c10", "train"]
    assert packed.y[levels(packed).index(0)] == 4


def test_split_folders_are_kept(pack, data):
    for number, side in enumerate(("Training", "valid", "test")):
        write_classes(data / side, first_level=10 * number)
    packed = pack(data)
    sides = [sorted(packed.gather(side)[:, 0, 0, 0]) for side in packed.split(0.2, 0.1, 0)]
    assert sides == [list(range(start, start + 10)) for start in (0, 10, 20)]


def test_an_unlabelled_test_folder_is_reported(pack, data):
    write_classes(data / "train")
    write_image(data / "test" / "0.png", 99)
    packed = pack(data)
    assert (packed.info.classes, list(skipped(packed))) == ({"cat": 5, "dog": 5}, ["test/0.png"])


def test_warnings(pack, data):
    write_classes(data, ("many",), each=20)
    write_image(data / "few" / "same.png", 3)
    text = warnings(pack(data))
    assert "imbalanced" in text
    assert "Tiny classes" in text
    assert "different labels, such as few/same.png and many/3.png" in text


@pytest.mark.parametrize("limit", ["files", "unpacked_bytes", "pixels"])
@pytest.mark.parametrize("format", [None, "zip", "gztar"])
def test_limits(pack, data, limit, format):
    write_classes(data)
    with pytest.raises(TooLargeError, match=f"CNNTUNE_LIMITS__{limit.upper()}"):
        pack(upload(data, format) if format else data, Limits(**{limit: 8}), image_size=2)


def test_only_a_folders_links_reach_outside(pack, data, tmp_path):
    write_classes(data)
    write_image(tmp_path / "private.png", 99)
    (data / "cat" / "out.png").symlink_to(tmp_path / "private.png")
    (data / "cat" / "in.png").symlink_to("0.png")
    (data / "cat" / "loop").symlink_to("..")
    assert sorted(levels(pack(data))) == [0, *range(10), 99]
    rows = [f"{path.relative_to(data)},{path.parent.name}" for path in sorted(data.glob("*/*.png"))]
    archive = upload(data, "tar")
    (data / "labels.csv").write_text("\n".join(["path,label", *rows]))
    for source in (data / "labels.csv", archive):
        packed = pack(source)
        assert sorted(levels(packed)) == [0, *range(10)]
        assert any(path.endswith("out.png") for path in skipped(packed))


def test_an_archive_with_a_path_that_climbs_out_is_refused(pack, data):
    with zipfile.ZipFile(data / "a", "w") as archive:
        archive.writestr("../cat/0.png", b"")
    with tarfile.open(data / "b", "w") as archive:
        archive.addfile(tarfile.TarInfo("cat/../../0.png"))
    for name in "ab":
        with pytest.raises(InputError, match="points outside"):
            pack(data / name)


def test_an_upload_never_reads_the_files_beside_it(pack, data):
    write_classes(data)
    (data / "0af3").write_text("cat/0.png,cat\ndog/0.png,dog\n")
    with pytest.raises(InputError, match="not a zip, a tar or an"):
        pack(data / "0af3")


@pytest.mark.parametrize(
    ("files", "message"),
    [([], "no files"), (["a.png", "b.png"], "no labels"), (["cat/a.png", "cat/b.png"], "at least two classes")],
)
def test_what_is_not_a_data_set_is_refused_and_leaves_nothing(pack, data, tmp_path, files, message):
    for name in files:
        write_image(data / name, 0)
    with pytest.raises(InputError, match=message):
        pack(data)
    assert not list((tmp_path / "packed").iterdir())


def test_progress_reaches_the_total(data, tmp_path):
    calls = []
    import_dataset(write_classes(data, each=40), ImportOptions(), tmp_path / "out", progress=lambda *a: calls.append(a))
    assert calls == [(32, 80), (64, 80), (80, 80)]


IMPORT = """
import os, sys, psutil
from pathlib import Path
from cnntune.dataset.importing import import_dataset
from cnntune.spec.sections.dataset import ImportOptions
def die(done, total):
    print(*(child.pid for child in psutil.Process().children()), flush=True)
    os.kill(os.getpid(), 9)
import_dataset(sys.argv[1], ImportOptions(), Path(sys.argv[2]), progress=die if sys.argv[3:] else None)
print(*sys.modules)
"""


def run_import(*arguments):
    return subprocess.run([sys.executable, "-c", IMPORT, *arguments], capture_output=True, text=True, timeout=60).stdout


def test_a_killed_import_leaves_no_set_and_no_process_and_the_next_one_tidies_up(pack, data, tmp_path):
    for index in range(300):
        write_image(data / str(index % 2) / f"{index}.png", index % 256)
    out = tmp_path / "out" / "set"
    children = [int(pid) for pid in run_import(data, out, "die").split()]
    assert not out.exists()
    assert not [p for p in psutil.process_iter(["status"]) if p.pid in children and p.info["status"] == "sleeping"]
    (left,) = out.parent.iterdir()
    os.utime(left, (0, 0))
    run_import(data, out)
    assert list(out.parent.iterdir()) == [out]
    assert contents(PackedSet.open(out)) == contents(pack(data))


def test_the_digits_load_no_heavy_library(tmp_path):
    from sklearn.datasets import load_digits

    modules = set(run_import("builtin:digits", tmp_path / "out").split())
    assert "numpy" in modules
    assert not modules & {"sklearn", "scipy", "PIL", "soundfile", "httpx", "tensorflow"}
    packed, digits = PackedSet.open(tmp_path / "out"), load_digits()
    np.testing.assert_allclose(packed.x[..., 0], digits.images * 255 / 16, atol=0.5)
    np.testing.assert_array_equal(packed.y, digits.target)


def test_a_newer_format_is_refused(tmp_path):
    place(tmp_path / "set" / "info.json").write_text(json.dumps({"format": layout.FORMAT + 1}))
    with pytest.raises(SetupError, match="Upgrade cnntune"):
        PackedSet.open(tmp_path / "set")


def test_options_on_the_command_line(data):
    local = with_dataset_options(
        read_spec_argument(str(data)), ["window=64", "labels_from: names, label_column: [1, b]"]
    )
    assert local.spec.dataset.import_options.given() == {"window": 64, "labels_from": "names", "label_column": [1, "b"]}
    with pytest.raises(InputError, match="Did you mean window"):
        with_dataset_options(local, ["windw=3"])
