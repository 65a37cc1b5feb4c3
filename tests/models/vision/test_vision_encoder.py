import numpy as np
import pytest
import torch

from models.device import copy_for_inference, select_device
from models.vision.backbone import Backbone
from models.vision.encoder import ImageEncoder, load_image_encoder
from models.vision.preprocessing import InputShape


@pytest.mark.parametrize("architecture", ["dinov2", "vit", "resnet"])
def test_embed_is_independent_of_batch(architecture, image_encoder_directories):
    encoder, rng = ImageEncoder(str(image_encoder_directories[architecture]), None), np.random.default_rng(0)
    shapes = [(100, 150, 3), (8, 8), (1, 300, 3), (100, 150, 3), (64, 64, 3)]
    images = [rng.integers(256, size=shape, dtype=np.uint8) for shape in shapes]
    single_results = np.concatenate([encoder.embed([image], 224, 224) for image in images])
    np.testing.assert_allclose(encoder.embed(images, 224, 224), single_results, atol=0.05)
    assert encoder.embed([], 224, 224).shape == (0, 16)


def test_compute_input_shape_scales_any_size_to_default_area(image_encoder_name):
    backbone = Backbone.from_pretrained(image_encoder_name, None)
    input_sizes = [backbone.compute_input_shape(*size)[1:] for size in [(32, 32), (900, 900), (224, 336)]]
    assert input_sizes == [(224, 224), (224, 224), (182, 280)]


@pytest.mark.parametrize(
    ("image_side", "side", "thumbnail_side", "expected_side"),
    [(64, 196, 56, 56), (65, 196, 56, 196), (64, 224, 224, 224), (65, 224, 224, 224)],
)
def test_embed_uses_thumbnail_side_up_to_64_pixels(image_encoder_name, image_side, side, thumbnail_side, expected_side):
    image = np.random.default_rng(0).integers(256, size=(image_side, image_side, 3), dtype=np.uint8)
    device = select_device()
    backbone = copy_for_inference(Backbone.from_pretrained(image_encoder_name, None), device)
    with torch.no_grad():
        expected = backbone(InputShape(3, expected_side, expected_side).stack_images([image]).to(device)).cpu()
    actual = load_image_encoder(image_encoder_name, None).embed([image], side, thumbnail_side)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
