import io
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
        *((Image.fromarray(GREY.astype(np.uint16) * 257), x) for x in ("png", "tiff")),
        (Image.fromarray(GREY.astype(np.int32) * 257), "pgm"),
        (Image.fromarray(GREY.astype(np.float32) / 255), "tiff"),
    ],
)
def test_pixel_modes(tmp_path, image, suffix):
    image.save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(mlff.read_image(tmp_path / f"a.{suffix}"), np.dstack([GREY] * 3))


def test_dark_sixteen_bit_image_stays_dark(tmp_path):
    Image.fromarray(np.full((2, 2), 255, np.int32)).save(tmp_path / "a.pgm")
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


def exif_block(*entries):
    """Each entry is a tag, a type, a count, and its value's bytes."""
    table, values = b"", b""
    for tag, kind, count, value in entries:
        offset = struct.pack("<I", 14 + 12 * len(entries) + len(values))
        table += struct.pack("<HHI", tag, kind, count) + (
            offset if len(value) > 4 else value.ljust(4, b"\0")
        )
        values += value if len(value) > 4 else b""
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4) + values


TURNED = 0x0112, 3, 1, b"\6"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    ("exif", "turned"),
    [
        (exif_block(TURNED, (0x011A, 2, 3, b"72")), True),
        (exif_block(TURNED, (0x011A, 10, 1, struct.pack("<ii", -1, 0))), True),
        (b"Exif\0\0" + bytes(40), False),
    ],
    ids=["text", "-1/0", "zeros"],
)
def test_odd_metadata(tmp_path, exif, turned, suffix):
    for name, options in ("plain", {}), ("odd", {"exif": exif}):
        Image.fromarray(PICTURE).save(tmp_path / f"{name}.{suffix}", **options)
    plain, odd = (mlff.read_image(tmp_path / f"{name}.{suffix}") for name in ("plain", "odd"))
    np.testing.assert_array_equal(odd, np.rot90(plain, -turned))


RAMP = np.arange(64 * 64).reshape(64, 64) // 16


def spoiled(values, odd):
    values[0, 0] = odd
    return values


@pytest.mark.parametrize(
    "values",
    [
        *((RAMP * ((2**bits - 1) / 255)).astype(np.uint16) for bits in (8, 10, 12, 14)),
        spoiled((RAMP * 16).astype(np.uint16), 65535),
        RAMP.astype(np.int32),
        *(spoiled(np.float32(RAMP / 255), odd) for odd in (1.01, np.nan, np.inf, -0.01)),
        spoiled(np.float32(RAMP), 257),
        np.float32(RAMP / 127.5 - 1),
    ],
)
def test_any_depth_has_its_usual_brightness(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tiff")
    np.testing.assert_allclose(mlff.read_image(tmp_path / "a.tiff")[1:, :, 0], RAMP[1:], atol=1)


@pytest.mark.parametrize("suffix", ["png", "tiff", "ppm"])
@pytest.mark.parametrize(("gain", "dimmed"), [(4, 1), (16, 1), (257, 1), (257, 5)])
def test_deep_colour(tmp_path, suffix, gain, dimmed):
    cv2 = pytest.importorskip("cv2")
    colour = np.dstack([RAMP, RAMP.T, RAMP // 2]) // dimmed
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), (colour[..., ::-1] * gain).astype(np.uint16))
    np.testing.assert_allclose(mlff.read_image(tmp_path / f"a.{suffix}"), colour, atol=1)


def test_what_is_transparent_is_not_seen():
    alpha = np.where(np.arange(9) < 4, 0, 255).astype(np.uint8)
    layered = np.dstack([PICTURE, np.tile(alpha, (6, 1))])
    for form in encoded(layered), Image.fromarray(layered), layered:
        np.testing.assert_array_equal(as_pixels(form), np.where(alpha[:, None], PICTURE, 255))


def test_postscript_inside_iptc_reaches_no_interpreter(monkeypatch):
    program, calls = b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", []
    fields = (
        (3, 60, b"\1\0"),
        (3, 20, b"\0\11"),
        (3, 30, b"\0\11"),
        (3, 120, b"\5"),
        (8, 10, program),
    )
    file = b"".join(struct.pack(">BBBH", 0x1C, a, b, len(x)) + x for a, b, x in fields)
    assert Image.open(io.BytesIO(file)).format == "IPTC"
    monkeypatch.setattr("PIL.EpsImagePlugin.Ghostscript", lambda *x, **_: calls.append(x))
    with pytest.raises(mlff.ImageError, match="no known format"):
        mlff.read_image(file)
    assert not calls
