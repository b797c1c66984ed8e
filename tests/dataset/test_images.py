import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from cnntune.dataset.decoders.image_reader import ImageReader
from cnntune.dataset.decoders.samples import read_sample
from cnntune.dataset.packed.preview import picture
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits
from cnntune.spec.sections.dataset import ImportOptions
from tests.dataset.files import place, skipped, write_classes, write_image
from tests.real_data import real_data


def pixels(file, size, color="rgb", **options):
    reader = ImageReader(ImportOptions(image_size=size, color=color, **options), 3 if color == "rgb" else 1)
    return reader.read(file, Limits(), "image").astype(int)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    file.seek(0)
    return file


def test_files_are_decoded_by_content_and_bad_ones_are_named(pack, data):
    write_classes(data)
    photo = saved(Image.effect_noise((64, 64), 60), "JPEG").read()
    (data / "cat" / "cut.jpg").write_bytes(photo[: len(photo) // 2])
    (data / "cat" / "zeros.jpg").write_bytes(bytes(500))
    for name, format in (("png.jpg", "PNG"), ("gif.jpg", "GIF"), ("bare", "JPEG")):
        write_image(data / "dog" / name, 200, format=format)
    packed = pack(data)
    assert packed.info.classes == {"cat": 5, "dog": 8}
    assert list(skipped(packed)) == ["cat/cut.jpg", "cat/zeros.jpg"]
    assert (packed.x[-3:] == 200).all()


def test_a_mostly_unreadable_set_is_refused(pack, data):
    write_classes(data, each=1)
    for index in range(3):
        (data / "cat" / f"bad{index}.jpg").write_bytes(b"<html>")
    with pytest.raises(InputError, match=r"3 of 5.*cat/bad0\.jpg"):
        pack(data)


@pytest.mark.parametrize(
    ("image", "format", "options", "seen"),
    [
        (Image.new("I;16", (4, 4), 128 * 257), "PNG", {}, (128, 128, 128)),
        (Image.new("F", (4, 4), 0.2), "TIFF", {}, (51, 51, 51)),
        (Image.new("RGBA", (4, 4), (0, 0, 200, 0)), "PNG", {}, (255, 255, 255)),
        (Image.new("LA", (4, 4), (0, 51)), "PNG", {}, (204, 204, 204)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "JPEG", {}, (255, 0, 0)),
        (Image.new("L", (4, 4), 80), "JPEG", {}, (80, 80, 80)),
        (Image.new("RGB", (4, 4), "red"), "GIF", {"append_images": [Image.new("RGB", (4, 4))]}, (255, 0, 0)),
    ],
)
def test_an_image_looks_as_in_a_viewer(image, format, options, seen):
    assert abs(pixels(saved(image, format, **options), 4) - seen).max() <= 1


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_orientation_is_applied_once(format):
    stored = Image.new("L", (32, 32))
    stored.paste(255, (0, 0, 16, 32))
    exif = Image.Exif()
    exif[0x0112] = 6
    shown = pixels(saved(stored, format, exif=exif), 32)
    assert shown[:12].min() > 240
    assert shown[20:].max() < 15


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize(("fit", "corner", "side"), [("stretch", 100, 100), ("crop", 200, 200), ("pad", 0, 100)])
def test_fit(format, fit, corner, side):
    wide = Image.new("RGB", (192, 48), (100,) * 3)
    wide.paste((200,) * 3, (48, 0, 144, 48))
    fitted = pixels(saved(wide, format), (16, 24), fit=fit)
    np.testing.assert_allclose([fitted[0, 0, 0], fitted[8, 0, 0], fitted[8, 12, 0]], [corner, side, 200], atol=2)


@pytest.mark.parametrize(
    ("sizes", "mode", "shape"),
    [
        ([(28, 20)] * 2, "L", (20, 28, 1)),
        ([(28, 28), (20, 20)], "RGB", (64, 64, 3)),
        ([(99, 99)] * 2, "L", (64, 64, 1)),
    ],
)
def test_size_and_colour_come_from_the_images(pack, data, sizes, mode, shape):
    for index, size in enumerate(sizes):
        Image.new(mode, size).save(place(data / str(index) / "0.jpg"))
    assert pack(data).x.shape == (2, *shape)


def test_a_new_file_and_a_preview_match_the_packed_sample(pack, data):
    write_classes(data, each=1)
    Image.effect_noise((90, 50), 60).convert("RGB").save(data / "dog" / "new.jpg")
    packed = pack(data, image_size=(20, 30), fit="crop")
    np.testing.assert_array_equal(read_sample(data / "dog" / "new.jpg", packed.info).inputs[0], packed.x[2])
    np.testing.assert_array_equal(Image.open(io.BytesIO(picture(packed, 2))), packed.x[2])


def test_real_images_match_a_plain_reading():
    """PNG goes through libpng, by way of TensorFlow. The rest go through Pillow's plainest route."""
    import tensorflow as tf

    paths = [path for path in real_data("formats").glob("*/*") if path.parent.name not in ("wav", "licenses")]
    assert len(paths) > 200
    for path in paths:
        image = ImageOps.exif_transpose(Image.open(path))
        if path.suffix == ".png":
            planes = tf.io.decode_png(path.read_bytes()).numpy() / 255
            alpha = planes[..., -1] if planes.shape[2] % 2 == 0 else np.ones(planes.shape[:2])
            rgba = np.dstack([planes[..., :3] if planes.shape[2] > 2 else planes[..., [0, 0, 0]], alpha])
        elif image.mode.startswith("I;16"):
            rgba = np.dstack([np.asarray(image) / 65535] * 3 + [np.ones(image.size[::-1])])
        else:
            rgba = np.asarray(image.convert("RGBA")) / 255
        expected = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
        with path.open("rb") as file:
            assert abs(pixels(file, expected.shape[:2]) - expected).max() <= 2, path


def test_real_photos_shrink_as_a_full_decode_would():
    errors = []
    for path in sorted(real_data("flowers").glob("*/*.jpg"))[::150]:
        expected = Image.open(path).convert("RGB").resize((64, 64), Image.Resampling.BILINEAR)
        with path.open("rb") as file:
            errors.append(abs(pixels(file, 64) - np.asarray(expected)).mean())
    assert np.mean(errors) < 3
