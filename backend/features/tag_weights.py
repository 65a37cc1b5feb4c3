"""The prior weight of each feature set for one control tag, from the fields that the tag points at."""

from backend.domain.label_config import LabelConfig
from backend.features.pipeline import FeatureTransform

# Design choices, relative to a feature set of a field that the tag points at. The labels then correct them.
COMBINATION_WEIGHT = 0.5
CONTEXT_WEIGHT = 0.15
# A further factor for a feature set that includes a field at which only other tags point.
OTHER_TARGET_FACTOR = 0.05


def compute_prior_weight(config: LabelConfig, tag_index: int, transform: FeatureTransform) -> float:
    """Return the factor on the prior weight of the feature set of `transform`. It is 1 with a single input."""
    if not config.extra_fields:
        return 1.0
    target_fields = set(config.target_fields[tag_index])
    other_target_fields = set().union(*config.target_fields) - target_fields
    fields = {field for index in transform.input_indices for field in config.inputs[index]}
    weight = 1.0 if fields <= target_fields else COMBINATION_WEIGHT if len(fields) > 1 else CONTEXT_WEIGHT
    return weight if fields.isdisjoint(other_target_fields) else weight * OTHER_TARGET_FACTOR
