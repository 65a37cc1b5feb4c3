"""Image embedding with any Hugging Face vision model or local model directory."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from models.device import copy_for_inference, select_device
from models.hub import resolve_encoder
from models.vision.backbone import Backbone
from models.vision.preprocessing import InputShape, run_inference

# An image whose longer side is at most this is a thumbnail. Stored embeddings depend on the value.
MAX_THUMBNAIL_SIDE = 64
# A project uses one image encoder. The second entry is for a second project's.
_ENCODER_CACHE_SIZE = 2


class ImageEncoder:
    """A frozen pretrained encoder. `commit` is the hub commit that was loaded, if there is one."""

    def __init__(self, name: str, commit: str | None) -> None:
        self.commit = resolve_encoder(name, commit).commit
        self.device = select_device()
        self._backbone = copy_for_inference(Backbone.from_pretrained(name, self.commit), self.device)

    def embed(self, images: Sequence[np.ndarray], side: int, thumbnail_side: int) -> np.ndarray:
        """Return one row for each uint8 image.

        An image is resized, without cropping and in about its aspect ratio, to an area near `side`^2, or near
        `thumbnail_side`^2 if its longer side is at most `MAX_THUMBNAIL_SIDE`.
        """
        indices_by_shape: dict[InputShape, list[int]] = defaultdict(list)
        for index, image in enumerate(images):
            height, width = image.shape[:2]
            target_side = thumbnail_side if max(height, width) <= MAX_THUMBNAIL_SIDE else side
            indices_by_shape[self._backbone.compute_input_shape(height, width, target_side)].append(index)
        embeddings = np.empty((len(images), self._backbone.dimension), np.float32)
        for input_shape, indices in indices_by_shape.items():
            group = [images[index] for index in indices]
            embeddings[indices] = run_inference(self._backbone, group, input_shape, self.device).numpy()
        return embeddings


@lru_cache(maxsize=_ENCODER_CACHE_SIZE)
def load_image_encoder(name: str, commit: str | None, fingerprint: str = "") -> ImageEncoder:
    """Return an `ImageEncoder`, cached in memory. Pass a new `fingerprint` when a local directory's weights change."""
    return ImageEncoder(name, commit)
