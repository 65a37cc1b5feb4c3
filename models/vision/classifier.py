"""A trained image classifier, and its weight file."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from models.device import copy_for_inference, select_device
from models.vision.backbone import Backbone
from models.vision.lenet import LeNet
from models.vision.preprocessing import InputShape, run_inference

_METADATA_KEY = "labelloop.image_model.v1"


class ImageClassifier(nn.Module):
    """A `body` that computes embeddings and a linear `head` that computes logits. Both names are in saved files."""

    def __init__(self, body: LeNet | Backbone, class_count: int) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Linear(body.dimension, class_count)

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.head(self.body(pixels))
        return logits


class FineTunedImageModel:
    """A trained classifier with its input shape.

    `diagnostics` holds two indicators of confirmation bias, measured on unlabelled images after training.
    `accepted_share` is the fraction that reaches the method's threshold, or None if no unlabelled image was used.
    `class_entropy` is the entropy in nats of the accepted images' classes, or None if none was accepted.
    """

    def __init__(self, network: ImageClassifier, input_shape: InputShape, diagnostics: dict[str, float | None]) -> None:
        self.network = network.cpu().eval()
        self.input_shape = input_shape
        self.diagnostics = diagnostics

    def predict(self, images: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return (N, classes) probabilities and (N, dimension) embeddings for uint8 images of any size."""
        if len(images):
            embeddings = run_inference(self._inference_body, images, self.input_shape, select_device())
        else:
            embeddings = torch.empty(0, self.network.body.dimension)
        with torch.no_grad():
            return self.network.head(embeddings).softmax(dim=1).numpy(), embeddings.numpy()

    def embed(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return (N, dimension) embeddings."""
        return self.predict(images)[1]

    def save(self, path: Path) -> None:
        """Write one safetensors file, which `load` reads without the hub or the pretrained encoder.

        The metadata keys and tensor names are a released format.
        """
        description = {
            "model": "lenet" if isinstance(self.network.body, LeNet) else "backbone",
            "arguments": self.network.body.constructor_arguments,
            "frame": self.input_shape,
            "n_classes": self.network.head.out_features,
            "diagnostics": self.diagnostics,
        }
        weights = {name: weight.contiguous() for name, weight in self.network.state_dict().items()}
        save_file(weights, path, metadata={_METADATA_KEY: json.dumps(description)})

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote."""
        with safe_open(path, "pt") as file:
            if _METADATA_KEY not in (file.metadata() or {}):
                raise ValueError(f"{path} is not an image model that this version of labelloop can read.")
            description = json.loads(file.metadata()[_METADATA_KEY])
        input_shape, arguments = InputShape(*description["frame"]), description["arguments"]
        body = LeNet(input_shape, **arguments) if description["model"] == "lenet" else Backbone.from_config(**arguments)
        network = ImageClassifier(body, description["n_classes"])
        network.load_state_dict(load_file(path))
        return cls(network, input_shape, description["diagnostics"])

    @cached_property
    def _inference_body(self) -> nn.Module:
        device, body = select_device(), self.network.body
        # Convolutions dominate LeNet's run time, so quantizing its linear layers would not make it faster.
        return body.to(device) if isinstance(body, LeNet) else copy_for_inference(body, device)
