"""The learning options, which the command line sets and a project's extra parameters may override."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from backend.domain.errors import UserError, format_validation_error

if TYPE_CHECKING:
    from backend.domain.contents import Modality

# These are plain aliases, because typer does not resolve `type` statements.
ModelName = Literal["auto", "linear", "setfit", "bert", "lenet", "backbone"]
QueryName = Literal[
    "auto", "herding", "breaking-ties", "margin", "entropy", "least-confidence", "random",
    "representative", "coverage", "balanced",
]  # fmt: skip
SelfTrainingName = Literal[
    "auto", "none", "hast", "nest", "verips", "actune", "ust", "pseudo-label", "fixmatch", "flexmatch"
]
HardPoolName = Literal["bci", "wci", "bcs"]
MetricName = Literal["accuracy", "macro_f1", "micro_f1"]
PresetName = Literal["default", "paper"]

HUB_NAME_PATTERN = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}")
MODALITY_SPECIFIC_VALUES = {
    "text": {"setfit", "bert", "hast", "nest", "verips", "actune", "ust"},
    "image": {"lenet", "backbone", "pseudo-label", "fixmatch", "flexmatch"},
}
# The options that have no effect on the result of fine-tuning.
SERVING_OPTION_NAMES = {"query", "min_probability", "suggest", "check_share", "target_accuracy"}


class Options(BaseModel):
    """The learning options. Each field is a command-line option, and its description is the help text."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: ModelName = Field(default="auto", description="The model to fine-tune. `linear` trains linear heads only.")
    encoder: str | None = Field(
        default=None, min_length=1, description="A Hugging Face encoder or a directory, in place of the default."
    )
    query: QueryName = Field(default="auto", description="The query strategy that ranks tasks. `auto` is herding.")
    self_training: SelfTrainingName = Field(default="auto", description="How unlabelled tasks are learned from.")
    preset: PresetName = Field(default="default", description="`paper` trains with the papers' own settings.")
    hast_k: int = Field(default=14, ge=0, le=1000, description="Neighbours that vote in HAST. 0 disables the vote.")
    hast_beta: float = Field(default=0.1, gt=0, le=10, description="HAST's pseudo-label weight. 1 disables it.")
    hast_class_weights: bool = Field(default=True, description="Whether HAST weights pseudo-labels by class.")
    # Set on the demo, TREC and Banking77. At 0.8, less than 70% of Banking77 was pre-filled (docs/benchmarks.md).
    min_probability: float = Field(
        default=0.75, ge=0, le=1, description="The lowest probability, calibrated on served tasks, that is pre-filled."
    )
    suggest: bool = Field(default=True, description="Whether to pre-fill answers, as well as order the queue.")
    check_share: float = Field(default=0.1, ge=0, le=0.9, description="The fraction of the queue that is random.")
    target_accuracy: float = Field(default=0.95, gt=0, le=1, description="Advise stopping at this accuracy.")

    @property
    def is_fine_tuning_enabled(self) -> bool:
        return self.model != "linear"

    def get_fine_tuning_options(self) -> Self:
        """Return these options with the defaults for those that do not affect fine-tuning."""
        return self.model_validate(self.model_dump(exclude=SERVING_OPTION_NAMES))

    def apply_extra_params(self, extra_params: str | None) -> Self:
        """Return these options, overridden by the JSON object in an ML backend's extra parameters."""
        location = "the ML backend's extra parameters (Settings, Model, Edit)"
        try:
            overrides = json.loads((extra_params or "").strip() or "{}")
        except ValueError, RecursionError:
            overrides = extra_params
        if not isinstance(overrides, dict | None):
            raise UserError(f'Make {location} a JSON object, such as {{"query": "margin"}}.')
        values = {name.replace("-", "_"): value for name, value in (overrides or {}).items()}
        try:
            options = self.model_validate({**self.model_dump(), **values})
        except ValidationError as error:
            names = ", ".join(type(self).model_fields)
            raise UserError(f"Correct {location}. {format_validation_error(error)} The names are: {names}.") from None
        # Permission to edit a project is not permission to read the server's directories.
        encoder = options.encoder
        if encoder and encoder != self.encoder and (not HUB_NAME_PATTERN.fullmatch(encoder) or Path(encoder).exists()):
            raise UserError(f"In {location}, `encoder` must be a Hugging Face name such as intfloat/e5-small-v2.")
        return options

    def validate_modality(self, modality: Modality) -> None:
        """Raise `UserError` if `model` or `self_training` does not apply to data of `modality`."""
        other_modality = "text" if modality == "image" else "image"
        for value in (self.model, self.self_training):
            if value in MODALITY_SPECIFIC_VALUES[other_modality]:
                raise UserError(f"`{value}` is for {other_modality} data, and this is {modality} data. Choose `auto`.")
        if self.model == "linear" and self.self_training in MODALITY_SPECIFIC_VALUES["image"]:
            raise UserError(f"`{self.self_training}` trains a network, and the model `linear` has none.")
