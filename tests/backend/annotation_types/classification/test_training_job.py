"""The size limit of a fine-tuning job."""

import numpy as np
import pytest

from backend.annotation_types.classification.training_job import MAX_UNLABELLED_SIZE, _load_up_to_size
from backend.domain.options import Options


@pytest.mark.parametrize(
    ("image_side", "model", "expected_count"), [(32, "auto", 5000), (32, "backbone", 400), (64, "auto", 400)]
)
def test_load_up_to_size_counts_thumbnails_at_backbone_input_size(image_side, model, expected_count):
    def load_contents(keys):
        return dict.fromkeys(keys, np.zeros((image_side, image_side, 3), np.uint8))

    contents = _load_up_to_size(range(5000), MAX_UNLABELLED_SIZE["image"], load_contents, Options(model=model))
    assert len(contents) == expected_count
