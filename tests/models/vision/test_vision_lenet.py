import pytest
import torch

from models.vision.classifier import ImageClassifier
from models.vision.lenet import REFERENCE_MEAN, REFERENCE_STD, LeNet
from models.vision.preprocessing import InputShape


def test_lenet_has_reference_parameter_count():
    network = ImageClassifier(LeNet(InputShape(1, 28, 28), REFERENCE_MEAN, REFERENCE_STD), 10)
    assert sum(weight.numel() for weight in network.parameters()) == 44_426


def test_lenet_forward_matches_standard_layer_order():
    torch.manual_seed(0)
    body, pixels = LeNet(InputShape(1, 28, 28), REFERENCE_MEAN, REFERENCE_STD), torch.randint(256, (4, 1, 28, 28))
    relu, pool = torch.nn.ReLU(), torch.nn.MaxPool2d(2)
    standard_network = torch.nn.Sequential(body.first, relu, pool, body.second, relu, pool, body.dense)
    torch.testing.assert_close(body(pixels.byte()), standard_network((pixels / 255 - 0.1307) / 0.3081))


@pytest.mark.parametrize(
    "input_shape", [InputShape(1, 1, 1), InputShape(3, 8, 50), InputShape(3, 33, 19), InputShape(1, 64, 66)]
)
def test_lenet_accepts_any_input_shape(input_shape):
    assert LeNet(input_shape, [0.5], [0.5])(torch.zeros(2, *input_shape, dtype=torch.uint8)).shape == (2, 84)
