import gc
import os

import numpy as np
import pytest
import tifffile
from PIL import Image

from cnntune.dataset.decoders.samples import read_sample
from cnntune.dataset.grouping.sketches import FINE, sketch, thumbnail
from cnntune.dataset.packed import decoded_cache, layout
from cnntune.dataset.packed.picture_rows import Decoding, PictureRows
from cnntune.dataset.packed.pictures import RecordDecoder
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.defaults.backbones import image_size
from tests.dataset.files import place, scenery, sources


def write_photos(folder, count=8, size=(120, 90), ending="jpg"):
    for index in range(count):
        scenery(index).resize(size).save(place(folder / "ab"[index % 2] / f"{index}.{ending}"))
    return folder


def at_size(packed, side):
    layout.write_info(packed.folder, packed.info.model_copy(update={"shape": (side, side, packed.info.shape[2])}))
    return PackedSet.open(packed.folder)


def assert_as_predicted(packed, data):
    for sample, source in zip(packed.x, sources(packed), strict=True):
        np.testing.assert_array_equal(sample, read_sample(data / source, packed.info).inputs[0], source)


@pytest.mark.parametrize("options", [{}, {"image_size": 224}])
def test_photos_are_stored_as_they_came(pack, data, options):
    packed = pack(write_photos(data), **options)
    assert (packed.folder / layout.PICTURES).read_bytes() == b"".join((data / s).read_bytes() for s in sources(packed))
    assert not (packed.folder / layout.X).exists()
    assert packed.gather([0]).dtype == packed.dtype == np.uint8
    assert_as_predicted(packed, data)
    assert_as_predicted(at_size(packed, 100), data)


def test_large_files_are_reduced_to_what_a_prediction_gets(pack, data):
    write_photos(data)
    grain = Image.effect_noise((2000, 1900), 60).convert("RGB")
    # A JPEG is decoded at an eighth for both sizes only if it is large enough.
    for name, side in (("huge.jpg", 1900), ("nearly.jpg", 1790), ("middling.jpg", 800), ("lossless.png", 400)):
        grain.crop((0, 0, 2000, side)).save(data / "a" / name, compress_level=0)
    packed = pack(data)
    assert packed.info.reduced_to == ((64, 64), (224, 224))
    lengths = np.diff(np.load(packed.folder / layout.SPANS))[:, 0]
    assert (lengths <= [(data / source).stat().st_size for source in sources(packed)]).all()
    assert packed.info.can_give(image_size(packed.info))
    assert not packed.info.can_give((128, 128))
    assert_as_predicted(packed, data)
    assert_as_predicted(at_size(packed, 224), data)


def test_rasters_are_kept_and_reduced_too(pack, data):
    random = np.random.default_rng(0)
    for index, side in enumerate([80] * 7 + [400]):
        bands = random.integers(4096, size=(side, side, 5), dtype=np.uint16)
        path = place(data / "ab"[index % 2] / f"{index}.tif")
        tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="contig")
    packed = pack(data)
    assert (packed.dtype, packed.info.reduced_to) == (np.float32, ((64, 64), (224, 224)))
    assert_as_predicted(packed, data)
    assert_as_predicted(at_size(packed, 224), data)


def test_a_digest_sees_every_pixel_but_neither_the_format_nor_the_size(pack, data):
    write_photos(data, size=(300, 200), ending="png")
    pixels = np.array(Image.open(data / "a" / "0.png"))
    Image.fromarray(pixels).save(data / "a" / "same.bmp")
    pixels[5, 5, 0] ^= 1
    Image.fromarray(pixels).save(data / "a" / "other.png")
    packed = pack(data)
    digests = dict(zip(sources(packed), packed.digests, strict=True))
    assert digests["a/same.bmp"] == digests["a/0.png"] != digests["a/other.png"]
    np.testing.assert_array_equal(pack(data, image_size=96).digests, packed.digests)
    assert not np.isin(pack(data, fit="crop").digests, packed.digests).any()


@pytest.mark.parametrize(
    ("size", "side"), [((128, 128), 128), ((160, 120), 120), ((540, 90), 180), ((500, 375), 224), ((60, 70), 64)]
)
def test_backbones_get_no_more_pixels_than_the_photos_have(pack, data, size, side):
    write_photos(data, count=12, size=size)
    scenery(99).save(data / "a" / "00.jpg")
    assert image_size(pack(data).info) == (side, side)


def test_a_damaged_record_is_an_error(pack, data):
    packed = pack(write_photos(data))
    os.truncate(packed.folder / layout.PICTURES, 20)
    with pytest.raises(OSError, match="damaged"):
        PackedSet.open(packed.folder).gather([3])


@pytest.mark.parametrize(("room", "decoded_again"), [(40, 0), (30, 10), (0, 40)])
def test_trainers_share_decoded_pictures_as_far_as_there_is_room(
    pack, data, tmp_path, monkeypatch, room, decoded_again
):
    packed = pack(write_photos(data, count=40))
    rows = np.random.default_rng(0).permutation(40)
    expected = packed.gather(rows)
    cache = tmp_path / "decoded"
    monkeypatch.setattr(PictureRows, "decoding", Decoding(2, cache, room * (expected[0].nbytes + 1)))
    first, second = PackedSet.open(packed.folder), PackedSet.open(packed.folder)
    np.testing.assert_array_equal(first.gather(rows), expected)

    calls, decode = [], RecordDecoder.__call__
    monkeypatch.setattr(RecordDecoder, "__call__", lambda self, record: calls.append(1) or decode(self, record))
    np.testing.assert_array_equal(second.gather(rows), expected)
    assert len(calls) == decoded_again

    del first
    decoded_cache.tidy(cache)
    assert len(list(cache.iterdir())) == 1
    del second
    gc.collect()
    decoded_cache.tidy(cache)
    assert not list(cache.iterdir())


@pytest.mark.parametrize("shape", [(80, 107, 3), (9, 200, 1)])
def test_a_thumbnail_has_the_sketches_of_its_picture(shape):
    picture = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    plane = picture[None, :, :, shape[2] // 2]
    np.testing.assert_allclose(sketch(thumbnail(picture)[None], FINE), sketch(plane, FINE), atol=1e-3)
