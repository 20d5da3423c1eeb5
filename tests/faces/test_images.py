import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

import mlff
from mlff.data.images import as_pixels

from .support import encoded

PICTURE = np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)
GREY = PICTURE[..., 0]
# How a camera stores the upright picture under each EXIF orientation.
STORED = {
    1: PICTURE,
    2: PICTURE[:, ::-1],
    3: PICTURE[::-1, ::-1],
    4: PICTURE[::-1],
    5: PICTURE.swapaxes(0, 1),
    6: np.rot90(PICTURE),
    7: PICTURE[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PICTURE, -1),
}


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("orientation", STORED)
def test_orientations(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation]).save(tmp_path / f"a.{suffix}", exif=exif)
    np.testing.assert_array_equal(mlff.read_image(tmp_path / f"a.{suffix}"), PICTURE)


@pytest.mark.parametrize(
    ("image", "suffix"),
    [
        *((Image.fromarray(GREY).convert(mode), "png") for mode in ("L", "LA", "P", "RGBA")),
        (Image.fromarray(GREY).convert("CMYK"), "tiff"),
        *((Image.fromarray(GREY.astype(np.uint16) * 257), x) for x in ("png", "pgm", "tiff")),
        (Image.fromarray(GREY.astype(np.float32) / 255), "tiff"),
    ],
)
def test_pixel_modes(tmp_path, image, suffix):
    image.save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(mlff.read_image(tmp_path / f"a.{suffix}"), np.dstack([GREY] * 3))


def test_dark_sixteen_bit_image_stays_dark(tmp_path):
    Image.fromarray(np.full((2, 2), 255, np.uint16)).save(tmp_path / "a.pgm")
    assert mlff.read_image(tmp_path / "a.pgm").max() == 1


def test_heic(tmp_path):
    pytest.importorskip("pillow_heif")
    Image.new("RGB", (64, 48), (200, 100, 20)).save(tmp_path / "a.heic")
    np.testing.assert_allclose(mlff.read_image(tmp_path / "a.heic")[47, 63], (200, 100, 20), atol=4)


def huge_png():
    header = b"IHDR" + struct.pack(">II5B", 20_000, 20_000, 8, 2, 0, 0, 0)
    return (
        encoded(PICTURE)[:12]
        + header
        + struct.pack(">I", zlib.crc32(header))
        + encoded(PICTURE)[33:]
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (encoded(PICTURE.repeat(20, 0), "JPEG")[:-60], "truncated"),
        (huge_png(), "exceeds limit"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "no known format"),
    ],
    ids=["empty", "truncated", "huge", "postscript"],
)
def test_unreadable_files_are_named(tmp_path, content, cause):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(mlff.ImageError, match=rf"bad\.jpg: cannot read the image: .*{cause}"):
        mlff.read_image(tmp_path / "bad.jpg")


def test_every_form_of_a_picture_gives_the_same_pixels(tmp_path):
    (tmp_path / "a").write_bytes(encoded(PICTURE))
    tensor = torch.from_numpy(PICTURE)
    forms = tmp_path / "a", str(tmp_path / "a"), encoded(PICTURE), Image.fromarray(PICTURE)
    for form in *forms, PICTURE, tensor, tensor.permute(2, 0, 1):
        np.testing.assert_array_equal(as_pixels(form), PICTURE)


@pytest.mark.parametrize(
    "image", [PICTURE / 255, torch.rand(3, 8, 8), GREY[0], PICTURE[..., :2], 3]
)
def test_other_forms_are_refused(image):
    with pytest.raises(mlff.ImageError, match="expected"):
        as_pixels(image)
