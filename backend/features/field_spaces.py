"""The feature spaces of a project with several inputs: one for each further field, and those of their relations."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from backend.domain.encoders import PIXEL_ENCODER, EncoderSpec
from backend.domain.fields import ModelInput
from backend.domain.keys import EMPTY_FIELD_KEY, TaskKey
from backend.features.embedding_store import EmbeddingStore
from backend.features.feature_spaces import FeatureSpace
from strategies.relations import RelationKind, RelationProjection

RELATION_KINDS: Mapping[str, tuple[RelationKind, ...]] = {
    "text": ("similarity", "difference"),
    "image": ("similarity", "difference", "mean"),
}


def fit_field_spaces(
    store: EmbeddingStore, inputs: Sequence[ModelInput], encoders: Sequence[EncoderSpec], keys: Sequence[TaskKey]
) -> Iterator[FeatureSpace]:
    """Yield the spaces that involve an input other than the primary one. An input that is constant is omitted."""
    output_names_by_input = {
        input_index: [
            name
            for encoder in encoders
            if encoder.modality == fields[0].modality and encoder != PIXEL_ENCODER
            for name in encoder.output_names
        ]
        for input_index, fields in enumerate(inputs)
    }
    field_indices = []
    for input_index, fields in enumerate(inputs):
        field_keys = {store.get_field_key(key, input_index) for key in keys}
        if len(fields) == 1 and field_keys != {EMPTY_FIELD_KEY}:
            field_indices.append(input_index)
            if input_index and len(field_keys - {EMPTY_FIELD_KEY}) > 1:
                output_names = output_names_by_input[input_index]
                yield FeatureSpace(store, output_names, keys, input_indices=[input_index] * len(output_names))

    def fit_relation(kind: RelationKind, input_indices: Sequence[int]) -> FeatureSpace:
        part_counts = [len(output_names_by_input[index]) for index in input_indices]
        return FeatureSpace(
            store,
            [name for index in input_indices for name in output_names_by_input[index]],
            keys,
            partial(RelationProjection.fit, kind=kind, part_counts=part_counts),
            [index for index in input_indices for _ in output_names_by_input[index]],
        )

    indices_by_modality = {
        modality: [index for index in field_indices if inputs[index][0].modality == modality]
        for modality in RELATION_KINDS
    }
    for modality, input_indices in indices_by_modality.items():
        if len(input_indices) > 1:
            yield from (fit_relation(kind, input_indices) for kind in RELATION_KINDS[modality])
    if all(indices_by_modality.values()):
        yield fit_relation("interaction", [input_indices[0] for input_indices in indices_by_modality.values()])
