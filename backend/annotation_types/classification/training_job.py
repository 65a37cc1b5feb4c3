"""The construction of a fine-tuning job for a classification tag."""

import itertools
from collections.abc import Sequence

import numpy as np

from backend.annotation_types.interfaces import TrainingJob
from backend.domain.contents import Content, LoadContents, truncate_text
from backend.domain.encoders import EncoderSpec
from backend.domain.keys import TaskKey
from backend.domain.options import Options
from backend.features.embedding_store import truncate_contents
from backend.features.encoders import should_use_lenet
from backend.features.round_features import RoundFeatures
from backend.jobs.messages import FineTuningRequest, TeacherFeatures
from strategies.classification.targets import ClassTargets
from strategies.feature_pool import FeaturePool
from strategies.training_schedule import select_validation_mask

# Limits on the duration of a job: its labels, and the characters or pixel bytes of its unlabelled contents.
MAX_LABEL_COUNT = 5000
MAX_UNLABELLED_SIZE = {"text": 600_000, "image": 60_000_000}
# The bytes of an RGB image of 224 pixels square. The backbone enlarges smaller images, so they cost as much.
BACKBONE_INPUT_BYTES = 150_000
LOAD_BATCH_SIZE = 250


def create_fine_tuning_job(
    features: RoundFeatures,
    pool: FeaturePool,
    targets: ClassTargets,
    encoder: EncoderSpec,
    load_contents: LoadContents,
    options: Options,
    seed: int,
) -> TrainingJob:
    """Return a job with a sample of `targets`, followed by as many candidates as the size limit allows."""
    sampled_indices = np.random.default_rng(seed).permutation(len(targets))[:MAX_LABEL_COUNT].tolist()
    target_index_by_key = {features.keys[targets.rows[index]]: index for index in sampled_indices}
    labelled_contents = load_contents(list(target_index_by_key))
    size_limit = MAX_UNLABELLED_SIZE[encoder.kind]
    contents = labelled_contents | _load_up_to_size(features.candidate_keys, size_limit, load_contents, options)

    # The request has no class for a validation label, so that not even the pseudo-labels can depend on one.
    labelled_keys = np.array(list(labelled_contents), np.int64)
    targets = targets[np.array([target_index_by_key[key] for key in labelled_contents], int)]
    training_rows = np.flatnonzero(~select_validation_mask(labelled_keys, targets.classes))
    pool_rows = np.array([features.row_by_key[key] for key in contents], int)
    request = FineTuningRequest(
        encoder=encoder,
        options=options,
        seed=seed,
        contents=truncate_contents(contents.values()),
        target_rows=training_rows,
        class_mask=targets.multi_hot[training_rows] > 0,
        teacher_features=tuple(
            TeacherFeatures(
                features=feature_set.features[pool_rows],
                class_name_features=feature_set.class_name_features,
                prior_weight=feature_set.prior_weight,
            )
            for feature_set in pool.frozen
        ),
    )
    return TrainingJob(request, list(contents), tuple(labelled_keys[training_rows].tolist()))


def _load_up_to_size(
    keys: Sequence[TaskKey], size_limit: int, load_contents: LoadContents, options: Options
) -> dict[TaskKey, Content]:
    contents: dict[TaskKey, Content] = {}
    total_size = 0
    for batch in itertools.batched(keys, LOAD_BATCH_SIZE, strict=False):
        for key, content in load_contents(batch).items():
            total_size += _compute_size(content, options)
            if total_size > size_limit:
                return contents
            contents[key] = content
    return contents


def _compute_size(content: Content, options: Options) -> int:
    if isinstance(content, str):
        return len(truncate_text(content))
    height, width = content.shape[:2]
    return content.nbytes if should_use_lenet(options, height * width) else max(content.nbytes, BACKBONE_INPUT_BYTES)
