"""Data sets that come as .npy, .npz and IDX arrays."""

import gzip
import tracemalloc

import numpy as np
import pytest

from cnntune.dataset.decoders.samples import read_sample
from cnntune.dataset.packed.preview import picture
from cnntune.spec.errors import InputError
from tests.dataset.files import contents, noise, skipped, warnings
from tests.real_data import real_data

Y = np.arange(12) % 3
PIXELS = np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype=np.uint8)


@pytest.mark.parametrize("y", [Y[:, None], Y[None], np.eye(3)[Y], Y.astype(str), Y.astype("S"), Y.astype(float)])
def test_labels_in_any_form_give_the_same_set(pack_arrays, y):
    assert contents(pack_arrays(PIXELS, y)) == contents(pack_arrays(PIXELS, Y))


def test_numeric_labels_sort_by_value(pack_arrays):
    assert list(pack_arrays(PIXELS, np.array([10, -1, 2])[Y]).info.classes) == ["-1", "2", "10"]


@pytest.mark.parametrize(("y", "options"), [(Y / 2, {}), (Y, {"task": "regression"}), (noise(12, 2), {})])
def test_regression(pack_arrays, y, options):
    packed = pack_arrays(PIXELS, y, **options)
    assert (packed.info.task, packed.info.outputs, packed.y.dtype) == ("regression", y.size // 12, np.float64)
    np.testing.assert_array_equal(packed.y, y.reshape(12, -1))


@pytest.mark.parametrize("keys", ["X Y", "images labels", "arr_0 arr_1", "data target", "trainX trainY", "ecg rhythm"])
def test_usual_key_names(pack, data, keys):
    np.savez_compressed(data / "set.npz", **dict(zip(keys.split(), (PIXELS, Y), strict=True)))
    packed = pack((data / "set.npz").rename(data / "0af3"))
    np.testing.assert_array_equal(packed.x[..., 0], PIXELS)
    np.testing.assert_array_equal(packed.y, Y)


def test_own_split_and_class_names(pack, data):
    parts = {"Train": slice(6), "val": slice(6, 9), "TEST": slice(9, 12)}
    arrays = {
        f"{key}_{side}": values[part] for side, part in parts.items() for key, values in (("X", PIXELS), ("y", Y))
    }
    np.savez(data / "set.npz", **arrays, class_names=["z", "a", "m"])
    packed = pack(data)
    assert list(packed.info.classes) == ["z", "a", "m"]
    assert [side.tolist() for side in packed.split(0.2, 0.1, 0)] == [[0, 1, 2, 3, 4, 5], [6, 7, 8], [9, 10, 11]]


@pytest.mark.parametrize("x", [np.asfortranarray(PIXELS), PIXELS.astype(">i4"), PIXELS.astype(float)])
def test_a_pair_of_npy_files_however_stored(pack, pack_arrays, data, x):
    np.save(data / "x.npy", x)
    np.save(data / "y.npy", Y)
    assert contents(pack(data / "x.npy")) == contents(pack_arrays(PIXELS, Y))


@pytest.mark.parametrize(
    ("x", "options", "kind", "shape", "scale"),
    [
        (PIXELS / 255, {}, "images", (8, 8, 1), 1),
        (PIXELS * 0.999, {}, "images", (8, 8, 1), 1 / 255),
        (PIXELS, {"image_size": (4, 6), "color": "rgb"}, "images", (4, 6, 3), 1 / 255),
        (PIXELS, {"layout": "signal"}, "arrays", (8, 8), None),
        (noise(12, 3, 8, 10), {}, "arrays", (8, 10, 3), None),
        (noise(12, 128, 9), {}, "arrays", (128, 9), None),
        (noise(12, 2, 100), {}, "arrays", (100, 2), None),
        (noise(12, 12, 100), {"channels": "first"}, "arrays", (100, 12), None),
        (noise(12, 40, 90), {}, "arrays", (40, 90, 1), None),
        (noise(12, 30) * 50 + 1000, {}, "arrays", (30,), None),
        (noise(12, 30), {"layout": "signal"}, "arrays", (30, 1), None),
    ],
)
def test_layout_and_scaling(pack_arrays, data, x, options, kind, shape, scale):
    packed = pack_arrays(x, Y, **options)
    info = packed.info
    assert (info.kind, info.shape, packed.gather([0, 1]).shape) == (kind, shape, (2, *shape))
    rows = packed.x[packed.split(0.2, 0.1, 0).train].reshape(-1, shape[-1]).astype(float)
    np.testing.assert_allclose([info.mean, info.variance], [rows.mean(axis=0), rows.var(axis=0)], rtol=1e-5)
    if scale:
        assert (info.scaling.scale, info.scaling.offset) == (scale, 0)
    else:
        scaled = rows * info.scaling.scale + info.scaling.offset
        np.testing.assert_allclose([scaled.mean(axis=0), scaled.std(axis=0) - 1], 0, atol=1e-4)
    np.save(data / "new.npy", x[5])
    np.testing.assert_array_equal(read_sample(data / "new.npy", info).inputs[0], packed.x[5])
    assert picture(packed, 5).startswith(b"\x89PNG")


def test_samples_with_nan_are_skipped(pack_arrays):
    x, y = noise(12, 5), Y.astype(float)
    x[2, 1], y[7] = np.inf, np.nan
    packed = pack_arrays(x, y)
    assert list(skipped(packed)) == ["x.npy[2]", "x.npy[7]"]
    assert "2 samples hold NaN" in warnings(packed)
    np.testing.assert_array_equal(packed.x, np.delete(x, [2, 7], axis=0))
    np.testing.assert_array_equal(packed.y, np.delete(Y, [2, 7]))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (PIXELS, Y.astype(object), "pickled Python objects"),
        (PIXELS, Y[:5], "12 samples, but y.npy has shape"),
        (PIXELS, np.full((12, 3), 2), "not one-hot"),
        (PIXELS[:0], Y[:0], "no samples"),
        (Y, Y, "has shape"),
        (PIXELS.astype(complex), Y, "real numbers"),
        (np.full((12, 4), np.nan), Y, "Most samples"),
    ],
)
def test_refusals(pack_arrays, x, y, message):
    with pytest.raises(InputError, match=message):
        pack_arrays(x, y)


def test_a_large_array_is_streamed(pack, data):
    np.lib.format.open_memmap(data / "x.npy", "w+", np.float32, (2000, 12_000)).flush()
    np.save(data / "y.npy", np.arange(2000) % 2)
    tracemalloc.start()
    packed = pack(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < packed.x.nbytes / 3


def test_fashion_mnist(pack):
    folder = real_data("fashion-mnist")
    packed = pack(folder / "train-images-idx3-ubyte.gz")
    test = packed.split(0.2, 0.1, 0).test
    assert packed.gather(test).tobytes() == gzip.decompress((folder / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    assert bytes(packed.y[test].tolist()) == gzip.decompress((folder / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
