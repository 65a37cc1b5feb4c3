from contextlib import suppress
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from PIL import ExifTags, Image, ImageCms

from backend.label_studio.image_decoding import SUPPORTED_FORMATS, MediaError, decode_image

ORANGE = (250, 120, 10)
EXIF_ROTATE_90_CLOCKWISE = 6


def encode_image(image, image_format="PNG", **save_options):
    buffer = BytesIO()
    image.save(buffer, image_format, **save_options)
    return buffer.getvalue()


def create_image(mode="RGB", color=ORANGE, size=(6, 4)):
    return Image.new(mode, size, color)


@pytest.mark.parametrize(
    ("data", "expected_color"),
    [
        *[(encode_image(create_image(), image_format), ORANGE) for image_format in SUPPORTED_FORMATS],
        (encode_image(create_image("L", 90)), 90),
        (encode_image(create_image("1", 1)), 255),
        (encode_image(create_image().convert("CMYK"), "JPEG"), ORANGE),
        (encode_image(create_image().convert("CMYK"), "TIFF"), ORANGE),
        (encode_image(create_image("RGBA", (0, 0, 0, 0))), 255),
        (encode_image(create_image("LA", (0, 128))), 127),
        (encode_image(create_image("P", 0), "GIF", transparency=0), 255),
        (encode_image(create_image("I;16", 100 * 256)), 100),
        (encode_image(create_image("I;16B", 100 * 256), "TIFF"), 100),
        (encode_image(create_image(), "GIF", save_all=True, append_images=[create_image(color="blue")]), ORANGE),
        (encode_image(create_image(), icc_profile=b"corrupt"), ORANGE),
        (encode_image(create_image(), "JPEG", exif=b"Exif\0\0corrupt!"), ORANGE),
    ],
    ids=lambda _: "",
)
def test_decode_image_returns_displayed_color(data, expected_color):
    pixels = decode_image(data)
    assert (pixels.shape, pixels.dtype) == ((4, 6, 3), np.uint8)
    assert np.abs(pixels.astype(int) - expected_color).max() <= 4


def test_decode_image_applies_icc_profile():
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    bgr_profile = srgb_profile.replace(b"rXYZ", b"swap").replace(b"bXYZ", b"rXYZ").replace(b"swap", b"bXYZ")
    pixels = decode_image(encode_image(create_image(), icc_profile=bgr_profile))
    assert pixels[0, 0].tolist() == pytest.approx(ORANGE[::-1], abs=2)


def test_decode_image_normalizes_floating_point_values():
    image = Image.fromarray(np.array([[0, 0.2, 1, np.nan]], np.float32))
    assert decode_image(encode_image(image, "TIFF"))[0, :, 0].tolist() == [0, 51, 255, 0]


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_decode_image_applies_exif_orientation(image_format):
    image, exif = create_image(color="black", size=(64, 32)), Image.Exif()
    image.paste("white", (0, 0, 32, 32))
    exif[ExifTags.Base.Orientation] = EXIF_ROTATE_90_CLOCKWISE
    pixels = decode_image(encode_image(image, image_format, exif=exif), max_short_side=8)
    assert pixels.shape == (16, 8, 3)
    assert pixels[:6].min() > 240 and pixels[10:].max() < 15


@pytest.mark.parametrize(
    ("size", "expected_shape"), [((300, 200), (20, 30)), ((10, 15), (15, 10)), ((4000, 10), (1, 80))]
)
def test_decode_image_downscales_and_never_upscales(size, expected_shape):
    assert decode_image(encode_image(create_image(size=size), "JPEG"), max_short_side=20).shape[:2] == expected_shape


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"", "not an image"),
        (b"<html>Log in</html>", "not an image"),
        (encode_image(create_image(), "EPS"), "not an image"),
        (encode_image(Image.linear_gradient("L"))[:200], "corrupt"),
        (b"GIF89a\x28\x23\x28\x23\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;", "pixels"),
        (b"GIF89a\xff\xff\xff\xff\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;", "pixels"),
    ],
    ids=lambda _: "",
)
def test_decode_image_reports_cause_of_failure(data, expected_message):
    with pytest.raises(MediaError, match=expected_message):
        decode_image(data)


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(strategies.sampled_from(["PNG", "JPEG", "WEBP"]), strategies.integers(0, 150), strategies.binary(max_size=4))
def test_decode_image_raises_only_media_error_on_corrupt_file(image_format, offset, replacement_bytes):
    data = encode_image(create_image(), image_format)
    with suppress(MediaError):
        assert decode_image(data[:offset] + replacement_bytes + data[offset + 2 :]).shape[2] == 3
