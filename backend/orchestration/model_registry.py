"""A project's model versions: when one is saved, which files are kept, and which model is served."""

import heapq
from collections.abc import Hashable
from dataclasses import replace
from datetime import UTC, datetime

from backend.annotation_types.project_model import ProjectModel
from backend.domain.errors import UserError
from backend.domain.keys import TaskKey
from backend.domain.label_config import LabelConfig, hash_tag_classes
from backend.domain.status import ModelVersion, Proportion
from backend.orchestration.prediction_service import ServedModel
from backend.orchestration.server_context import ServerContext

# Design choices: a version is saved when the training labels have changed by both this count and this fraction.
MIN_LABEL_COUNT_CHANGE = 10
MIN_LABEL_FRACTION_CHANGE = 0.1
# A design choice: a version's change rate no longer counts once the pool has grown by this factor.
MAX_POOL_GROWTH_FACTOR = 1.25
# Limits on disk space, and on the time of comparing two versions.
RETAINED_FILE_COUNT = 12
COMPARISON_SAMPLE_SIZE = 1000


class ModelRegistry:
    """Stores a record of every version, and the files of the latest ones and of a pinned one."""

    def __init__(self, context: ServerContext, project_id: int) -> None:
        self._context = context
        self._project_id = project_id
        self._paths = context.directory.get_project_paths(project_id)
        self._versions = context.database.list_model_versions(project_id)
        self._previous_answers: dict[TaskKey, tuple[Hashable, ...]] = {}
        self._pinned_model: ProjectModel | None = None
        self.error: str | None = None
        """Why the pinned version is not served, if it is not."""

    def select_served_model(
        self, latest: ProjectModel, pinned_version: int | None, config: LabelConfig
    ) -> ProjectModel:
        """Return the pinned version if there is one and it fits the project, and `latest` otherwise."""
        self.error = None
        if pinned_version is None:
            return latest
        try:
            return self._load_pinned_model(pinned_version, latest, config)
        except UserError as error:
            self.error = (
                f"Version {pinned_version} is pinned, but the latest model is served. {error} Run `labelloop unpin`."
            )
            return latest

    def is_version_due(self, latest: ProjectModel) -> bool:
        """Return whether the labels have changed enough since the last version, or a new run is in use."""
        if not latest.label_count:
            return False
        run_id = latest.pipeline.run_id
        if run_id and all(version.run_id != run_id for version in self._versions):
            return True
        previous_count = self._versions[-1].training_label_count if self._versions else 0
        required_change = max(MIN_LABEL_COUNT_CHANGE, MIN_LABEL_FRACTION_CHANGE * previous_count)
        return abs(latest.label_count - previous_count) >= required_change

    def add_version(self, latest: ServedModel, accuracy: Proportion, pinned_version: int | None) -> None:
        """Save `latest` as the next version, and delete the files that are no longer needed."""
        number = self._versions[-1].number + 1 if self._versions else 1
        replace(latest.model, version=number).save(self._paths.get_version_path(number))
        version = ModelVersion(
            number=number,
            saved_at=datetime.fromtimestamp(self._context.clock.time(), UTC).isoformat(timespec="seconds"),
            label_count=len(latest.index.labels),
            training_label_count=latest.model.label_count,
            pool_size=len(latest.index.task_ids_by_key),
            config_hash=_hash_config(latest.model),
            run_id=latest.model.pipeline.run_id,
            accuracy=Proportion(**{name: getattr(accuracy, name) for name in Proportion.model_fields}),
            change_rate=self._measure_change_rate(latest),
        )
        self._context.database.add_model_version(self._project_id, version)
        self._versions.append(version)
        for old_version in self._versions[:-RETAINED_FILE_COUNT]:
            if old_version.number != pinned_version:
                self._paths.get_version_path(old_version.number).unlink(missing_ok=True)
        fine_tuned = latest.learner.features.fine_tuned
        used_run_ids = {version.run_id for version in self.list_versions() if version.has_file}
        self._paths.delete_other_weights(used_run_ids | {fine_tuned.spec.run_id if fine_tuned else None})

    def get_change_rates(self, latest: ServedModel) -> list[float]:
        """Return the change rate of each version that was made for this label config and about this pool."""
        config_hash, pool_size = _hash_config(latest.model), len(latest.index.task_ids_by_key)
        return [
            version.change_rate
            for version in self._versions
            if version.change_rate is not None
            and version.config_hash == config_hash
            and pool_size <= MAX_POOL_GROWTH_FACTOR * version.pool_size
        ]

    def get_run_id(self, number: int | None) -> str | None:
        """Return the fine-tuning run that version `number` uses, if any."""
        return next((version.run_id for version in self._versions if version.number == number), None)

    def list_versions(self) -> tuple[ModelVersion, ...]:
        """Return all versions, the oldest first."""
        return tuple(
            version.model_copy(update={"has_file": self._paths.get_version_path(version.number).exists()})
            for version in self._versions
        )

    def _load_pinned_model(self, number: int, latest: ProjectModel, config: LabelConfig) -> ProjectModel:
        if not self._pinned_model or self._pinned_model.version != number:
            self._pinned_model = ProjectModel.load(self._paths.get_version_path(number))
        pinned = self._pinned_model
        encoders, latest_encoders = pinned.pipeline.encoders, latest.pipeline.encoders
        has_same_encoders = len(encoders) <= len(latest_encoders) and all(
            encoder.shares_weights_with(other) for encoder, other in zip(encoders, latest_encoders, strict=False)
        )
        if not (pinned.fits_config(config) and has_same_encoders):
            raise UserError("It was made for another label config or other encoders.")
        if pinned.pipeline.run_id and not self._paths.has_weights(pinned.pipeline.run_id):
            raise UserError("Its fine-tuned weights are missing or corrupt.")
        return pinned

    def _measure_change_rate(self, latest: ServedModel) -> float | None:
        """Return the fraction of a fixed sample of unlabelled tasks whose answer differs from the last version's."""
        embedded_keys = latest.learner.features.get_embedded_keys(latest.index.unlabelled_keys)
        predictions = latest.predict(heapq.nsmallest(COMPARISON_SAMPLE_SIZE, embedded_keys))
        answers = {key: tuple(each and each.answer for each in by_tag) for key, by_tag in predictions.items()}
        previous_answers, self._previous_answers = self._previous_answers, answers
        common_keys = previous_answers.keys() & answers.keys()
        # A version that has no new labels says nothing about whether learning has converged.
        if (
            not common_keys
            or latest.model.label_count < self._versions[-1].training_label_count + MIN_LABEL_COUNT_CHANGE
        ):
            return None
        return round(sum(previous_answers[key] != answers[key] for key in common_keys) / len(common_keys), 4)


def _hash_config(model: ProjectModel) -> str:
    return hash_tag_classes({tag.name: tag.class_names for tag in model.tags})
