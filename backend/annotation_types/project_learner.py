"""The learner of a whole project, which runs the learner of each control tag on shared features."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

from backend.annotation_types.interfaces import AnyRoundResult, TrainingJob
from backend.annotation_types.project_model import ProjectModel
from backend.annotation_types.registry import ANNOTATION_TYPES
from backend.domain.answers import TaskLabel
from backend.domain.contents import LoadContents, Modality
from backend.domain.encoders import EncoderSpec
from backend.domain.keys import FieldKey, TaskKey
from backend.domain.label_config import LabelConfig
from backend.domain.options import Options
from backend.features.embedding_store import EmbeddingStore
from backend.features.pipeline import FeaturePipeline
from backend.features.round_features import FeatureBuilder, FineTunedEncoder, RoundFeatures
from backend.features.tag_weights import compute_prior_weight
from backend.jobs.messages import FineTuningResult

RUN_ID_LENGTH = 8


@dataclass(frozen=True)
class ProjectRound:
    """The result of one round over all control tags."""

    features: RoundFeatures
    tag_results: list[AnyRoundResult]
    model: ProjectModel
    ranking: list[TaskKey]
    """Candidates, the most useful to label first."""


@dataclass(frozen=True)
class PendingFineTuning:
    """What is needed to use the result of a fine-tuning job."""

    encoder: FineTunedEncoder
    field_keys: list[FieldKey]


class ProjectLearner:
    """Runs rounds on cached embeddings. The live loop and `simulate` each keep one."""

    def __init__(
        self, config: LabelConfig, store: EmbeddingStore, encoders: Sequence[EncoderSpec], options: Options
    ) -> None:
        self.config = config
        self.options = options
        class_name_modality: Modality = "text" if "text" in config.modalities else "image"
        self._learners = [
            ANNOTATION_TYPES[tag.annotation_type].create_learner(tag, class_name_modality, options)
            for tag in config.control_tags
        ]
        specs = [learner.get_feature_spec() for learner in self._learners]
        self.features = FeatureBuilder(store, config.inputs, encoders, specs)

    def run_round(
        self, labels: Mapping[TaskKey, TaskLabel], unlabelled_keys: Collection[TaskKey], query_size: int, seed: int
    ) -> ProjectRound | None:
        """Learn from the embedded tasks and rank `query_size` of them, or return None if none is embedded."""
        features = self.features.build(labels.keys(), unlabelled_keys)
        if not features:
            return None
        tag_results = []
        for tag_index, learner in enumerate(self._learners):
            answers = {key: labels[key][tag_index] for key in features.labelled_keys}
            tag_labels = {key: answer for key, answer in answers.items() if answer is not None}
            tag_features = features.scale_prior_weights(
                [compute_prior_weight(self.config, tag_index, transform) for transform in features.pipeline.transforms]
            )
            tag_results.append(learner.run_round(tag_features, tag_labels, query_size, seed))
        model = self._create_model(features, tag_results)
        ranking = _interleave_rankings(self._list_rankings(model, tag_results), len(features.labelled_keys))
        return ProjectRound(features, tag_results, model, ranking[:query_size])

    def select_fine_tuning_tag(self, previous_round: ProjectRound) -> int | None:
        """Return the index of the first tag whose labels suffice for fine-tuning. All tags use its embeddings."""
        if self.options.is_fine_tuning_enabled:
            for tag_index, result in enumerate(previous_round.tag_results):
                if self._learners[tag_index].can_fine_tune(result):
                    return tag_index
        return None

    def create_training_job(
        self, previous_round: ProjectRound, tag_index: int, load_contents: LoadContents, seed: int
    ) -> tuple[TrainingJob, PendingFineTuning]:
        """Return the job that fine-tunes the first encoder for one tag, and the argument for `apply_fine_tuning`."""
        encoder = previous_round.features.pipeline.encoders[0].with_run(uuid.uuid4().hex[:RUN_ID_LENGTH])
        tag_result = previous_round.tag_results[tag_index]
        job = self._learners[tag_index].create_training_job(tag_result, encoder, load_contents, seed)
        field_keys = [self.features.store.get_field_key(key, 0) for key in job.content_keys]
        return job, PendingFineTuning(FineTunedEncoder(encoder, job.training_keys), field_keys)

    def apply_fine_tuning(self, pending: PendingFineTuning, result: FineTuningResult) -> None:
        """Cache the embeddings of a finished job, and use them from the next round on."""
        (output_name,) = pending.encoder.spec.output_names
        self.features.store.cache.add_embeddings(output_name, pending.field_keys, result.embeddings)
        self.features.fine_tuned = pending.encoder

    def _list_rankings(self, model: ProjectModel, tag_results: Sequence[AnyRoundResult]) -> list[list[TaskKey]]:
        """Return each tag's ranking. That of a follow-up question has only the tasks that will probably display it."""
        rankings = [result.ranking for result in tag_results]
        for tag_index in {condition.tag_index for condition in self.config.conditions}:
            predictions = model.predict(self.features.store.get_embeddings, rankings[tag_index])
            rankings[tag_index] = [key for key, prediction in predictions.items() if prediction[tag_index]]
        return rankings

    def _create_model(self, features: RoundFeatures, tag_results: Sequence[AnyRoundResult]) -> ProjectModel:
        models = tuple(result.model for result in tag_results)
        training_keys = set(features.labelled_keys)
        pipeline: FeaturePipeline = features.pipeline
        if self.features.fine_tuned and any(model.fine_tuned_share for model in models):
            training_keys.update(self.features.fine_tuned.training_keys)
        else:
            pipeline = replace(pipeline, fine_tuned_encoder=None, fine_tuned_transform=None)
        config = self.config
        return ProjectModel(
            config.input_fields,
            config.control_tags,
            models,
            pipeline,
            frozenset(training_keys),
            extra_fields=config.extra_fields,
            conditions=config.conditions,
        )


def _interleave_rankings(rankings: Sequence[Sequence[TaskKey]], label_count: int) -> list[TaskKey]:
    """Merge the tags' rankings round-robin. The tag that goes first changes with each label."""
    first_index = label_count % len(rankings)
    rotated_rankings = [*rankings[first_index:], *rankings[:first_index]]
    return [key for key in dict.fromkeys(chain.from_iterable(zip_longest(*rotated_rankings))) if key is not None]
