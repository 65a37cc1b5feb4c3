"""The live loop's head training and fine-tuning, with each job executed as soon as it is needed."""

from collections.abc import Collection, Hashable, Mapping, Sequence, Set
from itertools import batched

import numpy as np

from backend.annotation_types.project_learner import ProjectLearner, ProjectRound
from backend.annotation_types.project_model import ProjectModel
from backend.domain.answers import Prediction
from backend.domain.contents import Content
from backend.domain.encoders import PIXEL_ENCODER, EncoderSpec
from backend.domain.keys import FieldKey, TaskKey
from backend.domain.options import Options
from backend.evaluation.active_round import PrepareEmbeddings, QueryPlan, run_active_round
from backend.evaluation.holdout import HoldoutSampler
from backend.features.embedding_store import EmbeddingStore, group_encoders
from backend.jobs.messages import EmbeddingResult, FineTuningResult
from backend.simulation.dataset import Dataset
from backend.simulation.interfaces import SimulationContext, StepResult
from strategies.training_schedule import should_start_fine_tuning

# A limit on the work between two progress reports, and on what an interruption loses.
EMBEDDING_BATCH_SIZE = 500


def run_batch_round(
    learner: ProjectLearner,
    sampler: HoldoutSampler,
    labels: Mapping[TaskKey, Hashable],
    unlabelled_keys: Set[TaskKey],
    batch_size: int,
    seed: int,
    prepare_embeddings: PrepareEmbeddings | None = None,
) -> tuple[ProjectRound, list[TaskKey]]:
    """Run a round of a one-tag `learner`. Return it with the `batch_size` keys to label, holdout samples first.

    With a `batch_size` of 0, `sampler` is not modified.
    """
    sample_count = sampler.count_batch_samples(learner.options.check_share, len(labels), batch_size)
    plan = QueryPlan(ranking_size=batch_size, selected_count=batch_size - sample_count, new_sample_count=sample_count)
    task_labels = {key: (answer,) for key, answer in labels.items()}
    active_round = run_active_round(
        learner, sampler, task_labels, unlabelled_keys, plan, seed, prepare_embeddings=prepare_embeddings
    )
    assert active_round, "A simulation's pool is embedded and not empty."
    return active_round.learned, [*active_round.pending_sample_keys, *active_round.ranking][:batch_size]


class SynchronousLearner:
    """Implements `SimulatedLearner` with the round and the fine-tuning schedule of a live project."""

    def __init__(self, dataset: Dataset, options: Options, context: SimulationContext, seed: int) -> None:
        self._dataset = dataset
        self._context = context
        self._seed = seed
        config = dataset.config
        self._store = EmbeddingStore(context.cache, dataset.get_field_key, config.modalities)
        self._learner = ProjectLearner(config, self._store, dataset.select_encoders(options), options)
        self._sampler = HoldoutSampler(seed)
        self._fine_tuned_weights = b""
        self._fine_tuned_label_count = 0
        self._embed_contents(self._learner.features.encoders, self._learner.features.reference_texts)

    def run_step(
        self,
        labels: Mapping[TaskKey, Hashable],
        unlabelled_keys: Set[TaskKey],
        batch_size: int,
        prediction_keys: Sequence[TaskKey],
    ) -> StepResult:
        """A `batch_size` of 0 marks the last step, which fine-tunes regardless of the schedule."""
        is_fine_tuning_due = not batch_size or should_start_fine_tuning(len(labels), self._fine_tuned_label_count)
        if is_fine_tuning_due and self._learner.options.is_fine_tuning_enabled:
            self._fine_tune(labels, unlabelled_keys)
        project_round, selected_keys = self.run_round(labels, unlabelled_keys, batch_size)
        # As in the live loop, a queued task gets no fine-tuned embeddings for its pre-annotation.
        self._embed_tasks(self._learner.features.encoders, selected_keys)
        task_predictions = project_round.model.predict(self._store.get_embeddings, selected_keys)
        return StepResult(
            selected_keys,
            self.predict_answers(project_round.model, prediction_keys),
            selected_predictions={key: task_predictions[key][0] for key in selected_keys},
            holdout_keys=self._sampler.statuses.keys() & selected_keys,
        )

    def run_round(
        self, labels: Mapping[TaskKey, Hashable], unlabelled_keys: Set[TaskKey], batch_size: int
    ) -> tuple[ProjectRound, list[TaskKey]]:
        """Embed what is missing, and return the result of `run_batch_round`."""
        return run_batch_round(
            self._learner, self._sampler, labels, unlabelled_keys, batch_size, self._seed, self._prepare_embeddings
        )

    def predict_answers(self, model: ProjectModel, keys: Sequence[TaskKey]) -> list[Prediction[Hashable] | None]:
        """Return the prediction of the latest round's `model` for each of `keys`, which may contain duplicates."""
        self._embed_tasks(model.pipeline.all_encoders, keys)
        predictions = model.predict(self._store.get_embeddings, keys)
        return [predictions[key][0] for key in keys]

    def close(self) -> None:
        self._delete_fine_tuned_embeddings()

    def _fine_tune(self, labels: Mapping[TaskKey, Hashable], unlabelled_keys: Set[TaskKey]) -> None:
        """Fine-tune the first encoder, if `labels` suffice for that."""
        project_round, _ = self.run_round(labels, unlabelled_keys, batch_size=0)
        tag_index = self._learner.select_fine_tuning_tag(project_round)
        if tag_index is None:
            return
        self._context.report_activity(f"fine-tuning at {len(labels)} labels")
        job, pending = self._learner.create_training_job(
            project_round, tag_index, self._dataset.load_contents, self._seed
        )
        result = self._context.executor.execute(job.request, FineTuningResult)
        self._delete_fine_tuned_embeddings()
        self._learner.apply_fine_tuning(pending, result)
        self._fine_tuned_weights = result.attachment
        self._fine_tuned_label_count = len(labels)

    def _delete_fine_tuned_embeddings(self) -> None:
        if fine_tuned := self._learner.features.fine_tuned:
            for output_name in fine_tuned.spec.output_names:
                self._store.cache.delete_output(output_name)

    def _prepare_embeddings(
        self, training_keys: Collection[TaskKey], unlabelled_keys: Collection[TaskKey]
    ) -> list[TaskKey]:
        features = self._learner.features
        candidate_keys = features.select_candidates(unlabelled_keys, len(training_keys), self._get_pixel_embeddings)
        self._embed_tasks(features.encoders, candidate_keys)
        self._embed_tasks(features.all_encoders, training_keys)
        return candidate_keys

    def _get_pixel_embeddings(self, keys: list[TaskKey]) -> np.ndarray:
        self._embed_tasks([PIXEL_ENCODER], keys)
        return self._store.get_embeddings(PIXEL_ENCODER.output_names[0], keys)

    def _embed_tasks(self, encoders: Sequence[EncoderSpec], keys: Collection[TaskKey]) -> None:
        for group in group_encoders(encoders, self._store.modalities):
            contents = self._store.load_missing_contents(group, keys, self._dataset.load_contents)
            self._embed_contents(group.encoders, contents)

    def _embed_contents(self, encoders: Sequence[EncoderSpec], contents: Mapping[FieldKey, Content]) -> None:
        """Add the embeddings of `contents` that the cache lacks."""
        for encoder in encoders:
            is_embedded = self._store.create_embedded_check([encoder])
            missing_keys = sorted(key for key in contents if not is_embedded(key))
            weights = self._fine_tuned_weights if encoder.run_id else b""
            for batch_index, batch_keys in enumerate(batched(missing_keys, EMBEDDING_BATCH_SIZE, strict=False)):
                self._context.report_activity(
                    f"embedding {batch_index * EMBEDDING_BATCH_SIZE:,} of {len(missing_keys):,}"
                )
                request = self._store.create_request([encoder], (contents[key] for key in batch_keys), weights)
                self._store.save_result(batch_keys, self._context.executor.execute(request, EmbeddingResult))
