"""Bytes become the text that was saved, or the import stops and says where. No label holds a replaced character."""

import json
import os
import shutil

import numpy as np
import pytest

from cnntune.client.uploads import Upload
from cnntune.dataset.files import sheets
from cnntune.spec.errors import InputError
from tests.dataset.files import noise, warnings, write_classes
from tests.dataset.layouts import build

NAMES = [f"{number}.png" for number in range(4)]


def manifest(data, classes, encoding):
    rows = "".join(f"{name},{label}\n" for name, label in zip(NAMES, classes * 2, strict=True))
    (build(data, NAMES) / "labels.csv").write_bytes(f"path,label\n{rows}".encode(encoding))
    return data


def long_table(data, encoding):
    """Its first accent is on line 602, after more than a megabyte."""
    rows = [f"{'ab'[row % 2]},{row},1.5,2.5,3.5,{row % 7}{' ' * 2000}\n" for row in range(600)]
    text = "".join(["label,v,w,x,y,z\n", *rows, "héron,1,2,3,4,5\n", "héron,2,3,4,5,6\n"])
    (data / "table.csv").write_bytes(text.encode(encoding))
    return data


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman", "cp932"])
def test_a_code_page_is_named_as_a_guess_until_it_is_given(pack, data, encoding):
    classes = ["犬", "猫"] if encoding == "cp932" else ["cat", "niño"]
    assert "set dataset.encoding" in warnings(pack(manifest(data, classes, encoding)))
    assert list(pack(data, encoding=encoding).info.classes) == classes


def test_a_manifest_that_does_not_fit_the_given_encoding_is_not_passed_over(pack, data):
    manifest(data, ["cat", "héron"], "cp1252")
    fault = r"dataset\.encoding: .*labels\.csv, line 3 is not utf-8"
    with pytest.raises(InputError, match=fault):
        pack(data, encoding="utf-8")
    with pytest.raises(InputError, match=fault):
        Upload.of(data / "labels.csv", "utf-8")


def test_a_binary_file_is_no_manifest(pack, data):
    (write_classes(data) / "cache.dat").write_bytes(bytes(range(256)))
    assert list(pack(data).info.classes) == ["cat", "dog"]


def test_a_late_first_accent_is_examined(pack, data):
    assert list(pack(long_table(data, "utf-8")).info.classes) == ["a", "b", "héron"]
    guessed = pack(long_table(data, "cp1252"))
    assert "set dataset.encoding" in warnings(guessed)
    assert all(name.isalpha() for name in guessed.info.classes)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_beyond_the_examined_bytes_stops_the_import(pack, data, encoding, monkeypatch):
    monkeypatch.setattr(sheets, "EXAMINED_BYTES", 2**20)
    with pytest.raises(InputError, match=r"dataset\.encoding: table\.csv, line 602 is not ascii"):
        pack(long_table(data, encoding))
    assert "héron" in pack(data, encoding=encoding).info.classes


@pytest.mark.parametrize("label", ["h\ufffdron", "b\udce9casse"])
def test_a_label_that_another_program_damaged_is_refused(pack, pack_arrays, data, label):
    with pytest.raises(InputError, match=r"dataset\.encoding: .*y\.npy: the label"):
        pack_arrays(noise(4, 8), np.array(["cat", label] * 2))
    (data / "set.npz").unlink()
    lines = [json.dumps({"file": name, "label": own}) for name, own in zip(NAMES, ["cat", label] * 2, strict=True)]
    with pytest.raises(InputError, match=r"dataset\.encoding: labels\.jsonl, line 2: the label"):
        pack(build(data, NAMES, **{"labels.jsonl": lines}))


def test_labels_that_are_bytes(pack_arrays):
    labels = np.array([b"cat", "héron".encode("cp1252")] * 2)
    assert list(pack_arrays(noise(4, 8), labels, encoding="cp1252").info.classes) == ["cat", "héron"]
    assert "set dataset.encoding" in warnings(pack_arrays(noise(4, 8), labels))
    with pytest.raises(InputError, match=r"dataset\.encoding: .*y\.npy: .* is not utf-8"):
        pack_arrays(noise(4, 8), labels, encoding="utf-8")


def test_a_folder_whose_name_is_not_utf8(pack, data, tmp_path):
    write_classes(data, ["café", os.fsdecode("héron".encode("cp1252"))])
    for source in (data, shutil.make_archive(tmp_path / "set", "tar", data)):
        with pytest.raises(InputError, match=r"dataset\.encoding: The name h.*ron/.* is not utf-8"):
            pack(source)
        assert list(pack(source, encoding="cp1252").info.classes) == ["café", "héron"]


def test_names_in_a_zip_that_declares_no_encoding(pack, data, tmp_path):
    archive = tmp_path / "set.zip"
    shutil.make_archive(tmp_path / "set", "zip", write_classes(data, ["cat", "hXron"]))
    archive.write_bytes(archive.read_bytes().replace(b"hXron", "héron".encode("cp850")))
    assert "set dataset.encoding" in warnings(pack(archive))
    assert list(pack(archive, encoding="cp850").info.classes) == ["cat", "héron"]
    with pytest.raises(InputError, match=r"dataset\.encoding: The zip.*ron.* is not utf-8"):
        pack(archive, encoding="utf-8")
