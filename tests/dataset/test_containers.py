"""Parquet, Arrow and HDF5 files, and batches from the SDK."""

import errno
import io
import json
import shutil
import tracemalloc

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from cnntune.client.arrays import save_arrays
from cnntune.client.uploads import Upload
from cnntune.dataset.tabular.spool import Spool
from cnntune.spec.errors import InputError, TooLargeError
from cnntune.spec.limits import Limits
from tests.dataset.files import levels, noise, place, skipped
from tests.dataset.layouts import build, labels, png

X = np.random.default_rng(0).integers(256, size=(20, 6, 6, 3), dtype=np.uint8)
Y = np.arange(20) % 2


def shard(path, numbers, label, feature=None):
    table = pa.table(
        {"image": [{"bytes": png(n), "path": f"{n}.png"} for n in numbers], "label": [label(n) for n in numbers]}
    )
    features = {"label": feature or {"_type": "ClassLabel", "names": ["wren", "owl"]}}
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    if path.suffix == ".arrow":
        with pa.ipc.new_stream(place(path), table.schema) as writer:
            writer.write_table(table)
    else:
        pq.write_table(table, place(path))
    return path


@pytest.mark.parametrize("form", ["data/{}-0000{}-of-00002.parquet", "{}/data-0000{}.arrow"])
def test_shards_with_images_inside(pack, data, form):
    shard(data / form.format("train", 0), range(12), lambda n: n % 2)
    shard(data / form.format("train", 1), range(12, 16), lambda n: n % 2)
    shard(data / form.format("validation", 0), range(16, 20), lambda n: n % 2)
    shard(data / form.format("test", 0), range(20, 24), lambda n: -1)
    packed = pack(shutil.make_archive(data.parent / "upload", "zip", data))
    assert (levels(packed), packed.y.tolist(), list(packed.info.classes)) == ([*range(20)], Y.tolist(), ["wren", "owl"])
    assert [side.tolist() for side in packed.split(0.2, 0.1, 0)] == [[*range(16)], [*range(16, 20)], []]
    assert (packed.source(13), len(skipped(packed))) == (f"{form.format('train', 1)}, row 2", 4)


def test_a_lone_upload_with_lists_of_tags(pack, data):
    feature = {"_type": "Sequence", "feature": {"_type": "ClassLabel", "names": ["sky", "sea"]}}
    packed = pack(shard(data / "0af3", range(4), [[0], [1, 0], [], [1]].__getitem__, feature))
    assert (list(packed.info.classes), packed.y.tolist()) == (["sky", "sea"], [[1, 0], [1, 1], [0, 0], [0, 1]])


def test_audio_inside_as_files_or_as_numbers(pack, data):
    waves = (noise(6, 800) / 9).clip(-1, 1)

    def encoded(wave):
        soundfile.write(file := io.BytesIO(), wave, 8000, "FLOAT", format="WAV")
        return {"bytes": file.getvalue(), "path": None}

    for cell in (encoded, lambda wave: {"array": wave.tolist(), "sampling_rate": 8000}):
        pq.write_table(pa.table({"audio": list(map(cell, waves)), "word": ["no", "yes"] * 3}), data / "t.parquet")
        packed = pack(data, audio={"features": "raw"})
        assert np.array_equal(packed.x[..., 0], waves)
        assert list(labels(packed).values()) == ["no", "yes"] * 3


def test_a_parquet_table_of_series(pack, data):
    pq.write_table(pa.table({"id": range(20), "values": noise(20, 12).tolist(), "target": Y}), data / "t.parquet")
    packed = pack(data / "t.parquet")
    assert (packed.x[..., 0].tolist(), packed.y.tolist()) == (noise(20, 12).tolist(), Y.tolist())


@pytest.mark.parametrize("form", ["{side}/{part}", "{side}_set_{part}"])
def test_hdf5(pack, data, form):
    with h5py.File(data / "set.h5", "w") as file:
        for side, rows in (("train", slice(14)), ("test", slice(14, 20))):
            file.create_dataset(form.format(side=side, part="x"), data=X[rows], compression="gzip")
            file[form.format(side=side, part="y")] = Y[rows].reshape(-1, 1, 1, 1)
        file["class_names"] = ["héron", "owl"]
    for source in (
        data,
        shutil.make_archive(data.parent / "upload", "zip", data),
        shutil.copy(data / "set.h5", data.parent / "0af3"),
    ):
        packed = pack(source)
        assert (packed.x.tolist(), packed.y.tolist(), list(packed.info.classes)) == (
            X.tolist(),
            Y.tolist(),
            ["héron", "owl"],
        )
        assert packed.split(0.2, 0.1, 0).test.tolist() == [*range(14, 20)]


def test_hdf5_never_reads_another_file(pack, data, tmp_path):
    (tmp_path / "private").write_bytes(X.tobytes())
    with h5py.File(data / "set.h5", "w") as file:
        file.create_dataset("x", X.shape, X.dtype, external=[(tmp_path / "private", 0, X.nbytes)])
        file["y"] = Y
    with pytest.raises(InputError, match="lie in other files"):
        pack(data)


@pytest.mark.parametrize("name", ["t.parquet", "t.h5"])
def test_limits_and_damage(pack, data, name):
    if name == "t.h5":
        with h5py.File(data / name, "w") as file:
            file.create_dataset("x", (20, 100, 100), np.uint8, chunks=True)
            file["y"] = Y
        limits = Limits(unpacked_bytes=100_000)
    else:
        shard(data / name, range(20), lambda n: n % 2)
        limits = Limits(files=10)
    with pytest.raises(TooLargeError):
        pack(data, limits)
    (data / name).write_bytes((data / name).read_bytes()[:900])
    with pytest.raises(InputError, match="cut short"):
        pack(data)


def test_a_full_disk_is_not_blamed_on_the_data(pack, data, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Spool, "add", fail)
    with pytest.raises(OSError, match="No space"):
        pack(build(data, [], **{"t.csv": ["a,b,label", *(f"{n},1.5,{n % 2}" for n in range(9))]}))


def batches(start=0, stop=20, size=3):
    return ((X[at : min(at + size, stop)], Y[at : min(at + size, stop)]) for at in range(start, stop, size))


@pytest.mark.parametrize(
    "given",
    [
        batches,
        lambda: list(batches()),
        lambda: zip(X, Y, strict=True),
        lambda: ({"image": x, "label": y} for x, y in batches()),
    ],
)
def test_batches_give_the_set_that_arrays_would(pack, data, given):
    save_arrays(given(), data)
    packed = pack(data)
    assert (packed.x.tolist(), packed.y.tolist()) == (X.tolist(), Y.tolist())


def test_batches_for_each_side(pack, data):
    save_arrays({"train": batches(0, 14), "val": batches(14, 20)}, data)
    assert pack(data).split(0.2, 0.1, 0).validation.tolist() == [*range(14, 20)]


def test_batches_are_streamed(data):
    tracemalloc.start()
    save_arrays(((np.zeros((8, 10_000), np.float32), Y[:8]) for _ in range(50)), data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (data / "x.npy").stat().st_size / 8


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "no batches"),
        ([(X, Y), (X[:, 1:], Y)], "Batch 2"),
        ([(X, Y, Y)], "pair"),
        ([(X, Y), (X, Y[1:])], "labels of shape"),
    ],
)
def test_bad_batches(data, given, message):
    with pytest.raises(InputError, match=message):
        save_arrays(iter(given), data)


@pytest.mark.slow
def test_a_tf_dataset(pack, data):
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).batch(6)
    with pytest.raises(InputError, match="never ends"):
        save_arrays(dataset.repeat(), data)
    dataset.class_names = ["wren", "owl"]
    save_arrays(dataset, data)
    packed = pack(data)
    assert (packed.x.tolist(), packed.y.tolist(), list(packed.info.classes)) == (
        X.tolist(),
        Y.tolist(),
        ["wren", "owl"],
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [("l.csv", "héron.png,a\n猫.png,b"), ("l.jsonl", json.dumps({"file_name": ["héron.png", "猫.png"]}))],
)
def test_a_manifest_uploads_only_the_files_that_it_names(data, name, text):
    build(data, ["he\u0301ron.png", "猫.png", "privé.png", "秘密.png"], **{name: [text]})
    assert set(Upload.of(data / name).files) == {name, "he\u0301ron.png", "猫.png"}


def test_a_folder_uploads_hdf5_data_but_no_saved_model(data):
    with h5py.File(data / "set.h5", "w") as file, h5py.File(data / "model.h5", "w") as model:
        file["x"], model.attrs["keras_version"] = X, "3"
    assert list(Upload.of(data).files) == ["set.h5"]
