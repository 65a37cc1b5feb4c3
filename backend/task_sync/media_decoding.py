"""The decoding of a task's file into the array that the media cache stores."""

import json

import numpy as np

from backend.domain.contents import truncate_text
from backend.domain.fields import InputField
from backend.label_studio.image_decoding import MediaError, decode_image

# With this shorter side, a photograph of 4:3 has about as many pixels as the encoder's 224 by 224.
CACHED_IMAGE_SHORT_SIDE = 192


def decode_task_image(data: bytes) -> np.ndarray:
    """Return an image file at the size at which it is cached and encoded. Raises `MediaError`."""
    return decode_image(data, CACHED_IMAGE_SHORT_SIDE)


def decode_media(field: InputField, data: bytes) -> np.ndarray:
    """Return the pixels of an image, or the UTF-8 bytes of a text. Raises `MediaError`."""
    if field.tag == "image":
        return decode_task_image(data)
    try:
        value = json.loads(data) if field.tag == "paragraphs" else data.decode("utf-8-sig")
    except ValueError, RecursionError:
        raise MediaError("the file is not UTF-8 text, or for Paragraphs, JSON") from None
    return np.frombuffer(truncate_text(field.extract_text(value)).encode(), np.uint8)
