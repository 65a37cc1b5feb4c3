from types import SimpleNamespace

import numpy as np
import pytest

from backend.domain.options import Options
from backend.worker.encoder_backend import TrainingInput
from strategies.classification.targets import create_targets


# Importing torch takes several seconds.
@pytest.mark.integration
def test_fine_tune_omits_multi_label_images_with_no_class(monkeypatch):
    from backend.worker import image_backend

    class_by_pixel_value = {}

    def record_training_set(images, classes, *_, **__):
        class_by_pixel_value.update(zip((int(image[0, 0]) for image in images), classes.tolist(), strict=True))
        return SimpleNamespace(diagnostics={"accepted_share": None, "class_entropy": None})

    monkeypatch.setattr(image_backend, "fine_tune_image_model", record_training_set)
    images = [np.full((8, 8), pixel_value, np.uint8) for pixel_value in range(5)]
    targets = create_targets(np.array([3, 1, 0]), np.array([[False, True], [False, False], [True, False]]))
    backend = image_backend.ImageBackend(SimpleNamespace(name="encoder", commit=None))

    backend.fine_tune(images, TrainingInput(targets, None, Options(), seed=0))

    assert class_by_pixel_value == {0: 0, 2: -1, 3: 1, 4: -1}
