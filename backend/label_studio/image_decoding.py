"""Decodes image files to the RGB pixels that a browser displays to an annotator."""

from contextlib import suppress
from io import BytesIO

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

# A memory limit, stated in docs/images.md: an RGBA image of this size takes 256 MB.
MAX_PIXEL_COUNT = 64_000_000
# The customary input size of ImageNet encoders.
DEFAULT_MAX_SHORT_SIDE = 224
# Limits the long side to this multiple of `max_short_side`. A design choice that bounds the size of a panorama.
MAX_LONG_SIDE_FACTOR = 4
# From this value on, Pillow documents its two-step resize as indistinguishable from exact resampling in most cases.
RESIZE_REDUCING_GAP = 3
# Pillow supports many more formats, but decodes some by running external programs.
SUPPORTED_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF")

PIXEL_LIMIT_MESSAGE = f"the image has more than {MAX_PIXEL_COUNT:,} pixels"


class MediaError(Exception):
    """An image cannot be fetched or decoded. The message names the cause and contains no secret."""


def decode_image(data: bytes, max_short_side: int = DEFAULT_MAX_SHORT_SIDE) -> np.ndarray:
    """Return the first frame of `data` as a uint8 sRGB array of shape (height, width, 3).

    The EXIF orientation is applied, and transparent pixels are composited on white. The image is downscaled until its
    short side is at most `max_short_side` and its long side at most `MAX_LONG_SIDE_FACTOR` times that.
    """
    try:
        with Image.open(BytesIO(data), formats=SUPPORTED_FORMATS) as image:
            return np.array(_render_image(image, max_short_side))
    except MediaError:
        raise
    except UnidentifiedImageError:
        raise MediaError(f"the file is not an image in a supported format ({', '.join(SUPPORTED_FORMATS)})") from None
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise MediaError(PIXEL_LIMIT_MESSAGE) from None
    except Exception as error:  # Pillow's decoders raise many exception types on corrupt files.
        raise MediaError(f"the image is corrupt: {error}") from error


def _render_image(image: Image.Image, max_short_side: int) -> Image.Image:
    # A JPEG can be decoded at a scale as small as 1/8, which is much faster.
    image.draft(None, _compute_target_size(image.size, max_short_side))
    if image.width * image.height > MAX_PIXEL_COUNT:
        raise MediaError(PIXEL_LIMIT_MESSAGE)
    image.load()
    # Browsers display an image whose metadata is corrupt.
    with suppress(SyntaxError, ValueError, TypeError, OSError):
        ImageOps.exif_transpose(image, in_place=True)
    icc_profile = image.info.get("icc_profile")
    image = _remove_transparency(_convert_to_8_bit(image))
    target_size = _compute_target_size(image.size, max_short_side)
    image = image.resize(target_size, Image.Resampling.BICUBIC, reducing_gap=RESIZE_REDUCING_GAP)
    if icc_profile:
        with suppress(ImageCms.PyCMSError):
            srgb_profile = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, BytesIO(icc_profile), srgb_profile, outputMode="RGB") or image
    return image.convert("RGB")


def _compute_target_size(size: tuple[int, int], max_short_side: int) -> tuple[int, int]:
    width, height = size
    scale = min(1, max_short_side / min(size), MAX_LONG_SIDE_FACTOR * max_short_side / max(size))
    return max(1, round(width * scale)), max(1, round(height * scale))


def _convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Rescale a 16-bit or 32-bit image. Pillow's conversion clips at 255, which makes most such images white."""
    if image.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        # These modes have no standard maximum value, so image viewers apply min-max normalization.
        pixels = np.nan_to_num(np.asarray(image, np.float64), posinf=0, neginf=0)
        normalized_pixels = (pixels - pixels.min()) * 255 / (np.ptp(pixels) or 1)
        return Image.fromarray(np.round(normalized_pixels).astype(np.uint8))
    return image


def _remove_transparency(image: Image.Image) -> Image.Image:
    """Return `image` in mode L, RGB or CMYK, with transparent pixels composited on white."""
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")
