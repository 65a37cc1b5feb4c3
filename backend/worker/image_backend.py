"""Embedding, fine-tuning and export of image encoders."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from backend.annotation_types.classification.strategy_selection import select_round_strategy
from backend.domain.encoders import EncoderSpec
from backend.domain.status import TrainingReport
from backend.features.encoders import should_use_lenet
from backend.jobs.messages import ClassifierExportRequest
from backend.worker.encoder_backend import TrainingInput, explain_loading_error
from models.device import select_device
from models.vision.classifier import FineTunedImageModel
from models.vision.encoder import ImageEncoder, load_image_encoder
from models.vision.fine_tuning import ImageModelType, fine_tune_image_model
from models.vision.gradient_features import compute_gradient_features
from models.vision.preprocessing import compute_median_size
from strategies.classification.ensemble_training import fit_ensemble
from strategies.evaluation.metrics import get_top_class_mask

UNLABELLED_CLASS = -1


class ImageBackend:
    """Implements `EncoderBackend` for images, with a pretrained encoder or with gradient features."""

    def __init__(self, spec: EncoderSpec) -> None:
        self._spec = spec

    def load_pretrained(self) -> None:
        # The weight file of a fine-tuned image model holds the whole network.
        if self._spec.input_size and not self._spec.run_id:
            self._get_encoder()

    def embed(self, contents: Sequence[np.ndarray]) -> list[np.ndarray]:
        if input_size := self._spec.input_size:
            return [self._get_encoder().embed(contents, input_size.side, input_size.thumbnail_side)]
        return [compute_gradient_features(contents)]

    def fine_tune(
        self, contents: Sequence[np.ndarray], training_input: TrainingInput
    ) -> tuple[FineTunedImageModel, TrainingReport]:
        targets, pool = training_input.targets, training_input.teacher_pool
        options, seed = training_input.options, training_input.seed
        uses_lenet = should_use_lenet(options, math.prod(compute_median_size(contents)))
        model_type: ImageModelType = "lenet" if uses_lenet else "backbone"
        method = "fixmatch" if options.self_training == "auto" else options.self_training
        teacher_probabilities = None
        if pool is not None and options.preset != "paper" and method != "none":
            self_training = select_round_strategy(options).self_training
            teacher = fit_ensemble(pool, targets, self_training, np.random.default_rng(seed))
            teacher_probabilities = teacher.predict_pool(pool)
        classes = np.full(len(contents), UNLABELLED_CLASS)
        classes[targets.rows] = targets.classes
        # The network's softmax has no output for "no class", and as an unlabelled image it would get a pseudo-label.
        rows = np.setdiff1d(np.arange(len(contents)), targets.rows[~targets.multi_hot.any(axis=1)])
        model = fine_tune_image_model(
            [contents[row] for row in rows.tolist()],
            classes[rows],
            targets.class_count,
            model_type=model_type,
            encoder_name=self._spec.name,
            encoder_commit=self._spec.commit,
            method=method,
            use_reference_settings=options.preset == "paper",
            seed=seed,
            teacher_probabilities=None if teacher_probabilities is None else teacher_probabilities[rows],
        )
        return model, TrainingReport(
            model=model_type,
            self_training=method,
            device=select_device().type,
            accepted_share=model.diagnostics["accepted_share"],
            class_entropy=model.diagnostics["class_entropy"],
        )

    def load_fine_tuned(self, weights_path: Path) -> FineTunedImageModel:
        return FineTunedImageModel.load(weights_path)

    def export_classifier(self, request: ClassifierExportRequest, weights_path: Path, directory: Path) -> np.ndarray:
        shutil.copyfile(weights_path, directory / "model.safetensors")
        probabilities, _ = self.load_fine_tuned(weights_path).predict(
            list(map(np.asarray, request.evaluation_contents))
        )
        return get_top_class_mask(probabilities)

    def _get_encoder(self) -> ImageEncoder:
        with explain_loading_error(self._spec.name):
            return load_image_encoder(self._spec.name, self._spec.commit, self._spec.cache_name)
