"""LeNet (LeCun et al. 1998), in the form used by Gilhuber et al. 2023 (arXiv 2308.08224)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, max_pool2d, pad

from models.vision.preprocessing import InputShape, PixelNormalizer

# The filter counts and the normalization (MNIST's statistics) of Gilhuber et al.
REFERENCE_FILTER_COUNTS = (6, 16)
REFERENCE_MEAN, REFERENCE_STD = (0.1307,), (0.3081,)
# Two unpadded 5x5 convolutions and two poolings reduce this side to one pixel.
_MIN_SIDE = 16
# CPU pooling is vectorized only for channels-last tensors whose channel count is a multiple of this.
_CHANNEL_ALIGNMENT = 8


class LeNet(nn.Module):
    """Maps (B, C, H, W) pixels on the 0..255 scale to (B, 84) embeddings. A linear head completes the network.

    It has two 5x5 convolutions, each with ReLU and 2x2 max-pooling, then dense layers of 120 and 84 with ReLU.
    The attribute names of the submodules and the keys of `constructor_arguments` are part of the saved format.
    """

    dimension = 84

    def __init__(
        self,
        input_shape: InputShape,
        mean: Sequence[float],
        std: Sequence[float],
        filters: Sequence[int] = REFERENCE_FILTER_COUNTS,
    ) -> None:
        super().__init__()
        self.constructor_arguments = {"mean": list(mean), "std": list(std), "filters": list(filters)}
        channel_count, *sides = input_shape
        bottom_padding, right_padding = (max(0, _MIN_SIDE - side) for side in sides)
        output_height, output_width = ((max(side, _MIN_SIDE) - 12) // 4 for side in sides)
        first_filter_count, second_filter_count = filters
        self.normalise = PixelNormalizer(mean, std)
        needs_padding = bottom_padding or right_padding
        self.pad = nn.ZeroPad2d((0, right_padding, 0, bottom_padding)) if needs_padding else nn.Identity()
        self.first = nn.Conv2d(channel_count, first_filter_count, 5)
        self.second = nn.Conv2d(first_filter_count, second_filter_count, 5)
        self.dense = nn.Sequential(
            nn.Flatten(),
            nn.Linear(second_filter_count * output_height * output_width, 120),
            nn.ReLU(),
            nn.Linear(120, self.dimension),
            nn.ReLU(),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        # All-zero filters align the channel count and do not change the result.
        zero_filter_count = -self.first.out_channels % _CHANNEL_ALIGNMENT
        first_weight = pad(self.first.weight, (0, 0, 0, 0, 0, 0, 0, zero_filter_count))
        first_bias = pad(self.first.get_parameter("bias"), (0, zero_filter_count))
        second_weight = pad(self.second.weight, (0, 0, 0, 0, 0, zero_filter_count))
        feature_maps = self.pad(self.normalise(pixels)).to(memory_format=torch.channels_last)
        for weight, bias in ((first_weight, first_bias), (second_weight, self.second.bias)):
            # ReLU commutes with max-pooling, and is cheaper after it.
            feature_maps = max_pool2d(conv2d(feature_maps, weight, bias), 2).relu()
        embeddings: Tensor = self.dense(feature_maps)
        return embeddings
