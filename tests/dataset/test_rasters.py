"""Images of over 8 bits, of floats, or of many bands; and HEIC."""

import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile

from cnntune.dataset.decoders.samples import read_sample
from cnntune.dataset.packed.preview import picture
from cnntune.spec.errors import InputError, TooLargeError
from cnntune.spec.limits import Limits
from tests.dataset.files import place, skipped, write_classes


def scenes(bands, low, high, dtype):
    """The first two are dim, so that a scale for each image would show."""
    shares = np.random.default_rng(0).random((4, 10, 12, bands)) * np.array([0.2, 0.2, 1, 1])[:, None, None, None]
    return (low + shares * (high - low)).astype(dtype)


def save(data, values, write, suffix="tif"):
    for index, scene in enumerate(values):
        write(place(data / "ab"[index // 2] / f"{index}.{suffix}"), scene[..., 0] if scene.shape[2] == 1 else scene)
    return data


def png(path, scene):
    path.write_bytes(imagecodecs.png_encode(scene))


def tiff(planes=False, **how):
    return lambda path, scene: tifffile.imwrite(path, np.moveaxis(scene, -1, 0) if planes else scene, **how)


@pytest.mark.parametrize(
    ("values", "write"),
    [
        (scenes(1, 0, 4095, np.uint16), png),
        (scenes(3, 0, 1023, np.uint16), png),
        (scenes(1, 31000, 34000, np.uint16), tiff(compression="lzw")),
        (scenes(1, -1000, 2000, np.int16), tiff()),
        (scenes(1, 0, 0.01, np.float32), tiff()),
        (scenes(2, -25, 3, np.float32), tiff(photometric="minisblack", planarconfig="contig")),
        (scenes(4, 0, 9000, np.uint16), tiff(photometric="rgb", extrasamples=["unassalpha"])),
        (scenes(4, 1, 254, np.uint8), tiff(photometric="rgb", extrasamples=["unassalpha"])),
        (scenes(13, 0, 9000, np.uint16), tiff(photometric="minisblack", planarconfig="contig")),
        (scenes(6, 0, 9000, np.uint16), tiff(planes=True, photometric="minisblack", planarconfig="separate")),
        (scenes(6, 0, 9000, np.uint16), tiff()),
        (scenes(5, 0, 9000, np.uint16), tiff(planes=True, imagej=True)),
    ],
)
def test_values_are_kept_and_one_scale_spans_them(pack, data, values, write):
    packed = pack(save(data, values, write, "png" if write is png else "tif"))
    np.testing.assert_allclose(packed.x, values, atol=1e-5)
    scaled = packed.x * packed.info.scaling.scale + packed.info.scaling.offset
    assert -0.01 < scaled.min() < scaled[0].max() < 0.25 < 0.5 < scaled.max() < 1.01
    assert np.array_equal(read_sample(data / packed.source(0), packed.info).inputs[0], packed.x[0])
    assert picture(packed, 0).startswith(b"\x89PNG")


@pytest.mark.parametrize(("white", "dtype"), [(65535, np.uint16), (1, np.float32)])
def test_pictures_that_fill_their_range_are_bytes(pack, data, white, dtype):
    values = scenes(1, 0, white, dtype)
    packed = pack(save(data, values, tiff()))
    assert np.array_equal(packed.x, (values.astype(np.float32) * (255 / white)).round())
    assert np.array_equal(read_sample(data / "a" / "0.tif", packed.info).inputs[0], packed.x[0])


def test_real_transparency_is_no_band(pack, data):
    values = scenes(4, 0, 255, np.uint8)
    values[..., 3], values[:, 0, 0, 3] = 255, 0
    packed = pack(save(data, values, tiff(photometric="rgb", extrasamples=["unassalpha"])))
    assert np.array_equal(packed.x[:, 1:], values[:, 1:, :, :3])
    assert (packed.x[:, 0, 0] == 255).all()


def test_missing_values_do_not_set_the_scale(pack, data):
    values = scenes(1, 270, 300, np.float32)
    values[:, 0], values[:, 1] = -9999, np.nan
    packed = pack(save(data, values, tiff(extratags=[(42113, "s", 0, "-9999")])))
    np.testing.assert_allclose([*packed.info.levels, packed.x.min()], [270, 300, 270], atol=0.5)


def test_resizing_choosing_colours_and_other_band_counts(pack, data):
    values = np.ones((4, 10, 12, 6), np.uint16) * np.arange(1, 7, dtype=np.uint16) * 1000
    save(data, values + np.arange(4, dtype=np.uint16)[:, None, None, None], tiff())
    assert pack(data, color="rgb", image_size=4).x[1, 2, 2].tolist() == [1001, 2001, 3001]
    tifffile.imwrite(data / "b" / "odd.tif", values[0, ..., :5])
    packed = pack(data)
    assert skipped(packed) == {"b/odd.tif": "it has 5 bands, where the data set's have 6"}
    with pytest.raises(InputError, match="5 bands"):
        read_sample(data / "b" / "odd.tif", packed.info)
    with pytest.raises(TooLargeError):
        pack(data, Limits(pixels=150), image_size=2)


def test_a_few_deep_files_among_photos(pack, data):
    write_classes(data)
    png(data / "dog" / "deep.png", np.tile(np.array([0, 4095], np.uint16), (6, 3)))
    packed = pack(data)
    assert (packed.x[:10, 0, 0, 0].tolist(), packed.x[10, 0, :2, 0].tolist()) == ([*range(10)], [0, 255])


def test_heic_is_read_upright_and_a_damaged_one_is_named(pack, data):
    write_classes(data)
    # Red on the left and blue on the right, stored with the orientation "turn clockwise".
    shutil.copy(Path(__file__).with_name("sideways.heic"), data / "dog" / "IMG_1.HEIC")
    (data / "dog" / "IMG_2.HEIC").write_bytes((data / "dog" / "IMG_1.HEIC").read_bytes()[:100])
    packed = pack(data, image_size=8)
    np.testing.assert_allclose(packed.x[10, [0, 7], 4], [[255, 0, 0], [0, 0, 255]], atol=10)
    assert "HEIC image is damaged" in skipped(packed)["dog/IMG_2.HEIC"]
    assert np.array_equal(read_sample(data / "dog" / "IMG_1.HEIC", packed.info).inputs[0], packed.x[10])
