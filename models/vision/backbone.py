"""A pretrained Hugging Face vision model, as a module from pixels to embeddings."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

import torch
import transformers
from torch import Tensor, nn

from models.hub import resolve_encoder
from models.vision.preprocessing import InputShape, PixelNormalizer, compute_scaled_size

# The usual pretraining size. Small images are enlarged to it: thumbnails of photographs reached an accuracy of
# 0.89 at 224 pixels and 0.63 at 56.
DEFAULT_SIDE = 224
# The total stride of ResNet-style and hierarchical models. The latter merge patches smaller than `_MIN_PATCH_STRIDE`.
_CONVOLUTIONAL_STRIDE = 32
_MIN_PATCH_STRIDE = 8


class Backbone(nn.Module):
    """Maps (B, 3, H, W) pixels on the 0..255 scale to (B, dimension) embeddings.

    The attribute names of the submodules and the keys of `constructor_arguments` are part of the saved format.
    """

    def __init__(self, model: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.model = model.eval()
        self.normalise = PixelNormalizer(mean, std)
        config: Any = model.config
        self.constructor_arguments = {"config": config.to_dict(), "mean": list(mean), "std": list(std)}
        can_interpolate = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._forward_options = {"interpolate_pos_encoding": True} if can_interpolate else {}
        patch_size = getattr(config, "patch_size", None)
        self._stride = _CONVOLUTIONAL_STRIDE
        if isinstance(patch_size, int) and patch_size >= _MIN_PATCH_STRIDE:
            self._stride = patch_size
        self._fixed_side: int | None = None
        try:
            self.dimension = self._probe_dimension()
        except (ValueError, RuntimeError):
            # No config field states whether a model accepts sizes other than `image_size`.
            self._fixed_side = config.image_size
            self.dimension = self._probe_dimension()

    @classmethod
    def from_pretrained(cls, name: str, commit: str | None) -> Self:
        """Load a hub model or a local directory. Only safetensors are read, and no code of the repository is run."""
        model_directory = str(resolve_encoder(name, commit).path)
        model = transformers.AutoModel.from_pretrained(
            model_directory, local_files_only=True, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
        )
        model = getattr(model, "vision_model", model)
        if model.main_input_name != "pixel_values":
            raise ValueError(f"{name} is not an image encoder.")
        # The config is saved with fine-tuned weights, which must not disclose the path of the cache.
        model.config.name_or_path = name
        settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(model_directory, local_files_only=True)
        return cls(model, settings.get("image_mean") or [0.5], settings.get("image_std") or [0.5])

    @classmethod
    def from_config(cls, config: dict[str, Any], mean: Sequence[float], std: Sequence[float]) -> Self:
        """Create the architecture that `constructor_arguments` describes, with random weights."""
        model_config = transformers.AutoConfig.for_model(**config)
        model = transformers.AutoModel.from_config(model_config, trust_remote_code=False, dtype=torch.float32)
        return cls(model, mean, std)

    def compute_input_shape(self, height: int, width: int, side: int = DEFAULT_SIDE) -> InputShape:
        """Return the input shape for an image: about its aspect ratio, with an area near `side`^2."""
        if self._fixed_side:
            return InputShape(3, self._fixed_side, self._fixed_side)
        return InputShape(3, *compute_scaled_size(height, width, side, self._stride))

    def get_blocks(self) -> list[nn.Module]:
        """Return the stack of layers or stages that has the most parameters, lowest first."""
        stacks = [module for module in self.model.modules() if isinstance(module, nn.ModuleList | nn.Sequential)]
        return list(max(stacks, key=lambda stack: sum(parameter.numel() for parameter in stack.parameters())))

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model(pixel_values=self.normalise(pixels), **self._forward_options)
        hidden_states: Tensor = output.last_hidden_state
        pooled_output: Tensor | None = getattr(output, "pooler_output", None)
        if pooled_output is None:
            return hidden_states.mean(dim=1 if hidden_states.ndim == 3 else (2, 3))
        # Most ViT checkpoints omit the dense pooler, whose weights are then random.
        has_dense_pooler = hasattr(getattr(self.model, "pooler", None), "dense")
        return hidden_states[:, 0] if has_dense_pooler else pooled_output.flatten(1)

    @torch.no_grad()
    def _probe_dimension(self) -> int:
        """Return the embedding dimension, by a forward pass on a small, non-square input."""
        return self.forward(torch.zeros(1, *self.compute_input_shape(1, 2, DEFAULT_SIDE // 4))).shape[1]
