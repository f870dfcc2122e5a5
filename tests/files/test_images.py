import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from sgg.errors import UserError
from sgg.files.images import image_size, load_image, read_header

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_as_pillow_turns_it(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(path))
    np.testing.assert_array_equal(load_image(path), expected)
    assert read_header(path, upright=True) == (expected.size, orientation > 1)
    assert image_size(path, upright=False) == load_image(path, upright=False).size == (6, 4)


def test_the_size_of_a_png_needs_no_pixels(tmp_path, monkeypatch):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png")
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load", lambda photo: pytest.fail("decoded"))
    assert image_size(path) == (6, 4)


@pytest.mark.parametrize(("mode", "colour", "grey"), [("I;16", 0x8000, 128), ("RGBA", 0, 255), ("L", 7, 7)])
def test_other_modes_become_rgb_whatever_the_suffix(tmp_path, mode, colour, grey):
    Image.new(mode, (2, 2), colour).save(path := tmp_path / "a.jpg", "PNG")
    assert load_image(path).getpixel((0, 0)) == (grey,) * 3


def test_a_photo_of_another_size_than_annotated_is_refused(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png")
    with pytest.raises(UserError, match="is 6 x 4, but annotated as 4 x 6"):
        load_image(path, size=(4, 6))


@pytest.mark.parametrize("block", [b"Exif\0\0not a TIFF header", b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0II"])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_an_exif_block_that_does_not_parse_turns_nothing(tmp_path, block, suffix):
    Image.fromarray(PIXELS).save(plain := tmp_path / f"plain.{suffix}")
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}", exif=block)
    assert read_header(path, upright=True) == (PIXELS.shape[1::-1], False)
    np.testing.assert_array_equal(load_image(path), load_image(plain))


@pytest.mark.parametrize(("mode", "value"), [("F", 0.5), ("F", 128.0), ("I", 128), ("I", 0x8000)])
def test_a_float_or_32_bit_tiff_keeps_its_grey(tmp_path, mode, value):
    Image.new(mode, (2, 2), value).save(path := tmp_path / "a.tif")
    assert load_image(path).getpixel((0, 0)) == (128,) * 3


def test_floats_on_no_known_scale_are_refused(tmp_path):
    Image.new("F", (2, 2), 4000).save(path := tmp_path / "a.tif")
    with pytest.raises(UserError, match=r"a\.tif has floats from 4000 to 4000"):
        load_image(path)


def test_an_avif_that_pillow_cannot_decode_says_what_to_do(tmp_path):
    (path := tmp_path / "a.avif").write_bytes(b"\0\0\0\x1cftypavif" + bytes(40))
    with pytest.raises(UserError, match="convert it to JPEG"):
        load_image(path)
