"""Embedding, fine-tuning and export of text encoders."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from backend.annotation_types.classification.strategy_selection import (
    create_pseudo_label_selector,
    select_round_strategy,
)
from backend.domain.encoders import EncoderSpec
from backend.domain.status import TrainingReport
from backend.jobs.messages import ClassifierExportRequest
from backend.worker.encoder_backend import TrainingInput, explain_loading_error
from models.device import select_device
from models.text.encoder import TextEncoder, load_text_encoder
from models.text.export import export_setfit_model, export_transformers_model
from models.text.fine_tuning import FineTunedTextModel, TextModelType, fine_tune_reference_model, fine_tune_text_model
from strategies.classification.ensemble_training import create_pseudo_label_input, fit_ensemble
from strategies.classification.targets import MultiLabelTargets
from strategies.self_training.multi_label_pseudo_labels import select_class_aware


class TextBackend:
    """Implements `EncoderBackend[str]`."""

    def __init__(self, spec: EncoderSpec) -> None:
        self._spec = spec

    def load_pretrained(self) -> None:
        self._get_encoder()

    def embed(self, contents: Sequence[str]) -> list[np.ndarray]:
        return self._get_encoder().embed(contents)

    def fine_tune(
        self, contents: Sequence[str], training_input: TrainingInput
    ) -> tuple[FineTunedTextModel, TrainingReport]:
        targets, pool = training_input.targets, training_input.teacher_pool
        options, seed = training_input.options, training_input.seed
        model_type: TextModelType = "bert" if options.model == "bert" else "setfit"
        method: str = "hast" if options.self_training == "auto" else options.self_training
        selector = create_pseudo_label_selector(options)
        if pool is None or (options.preset == "paper" and not isinstance(targets, MultiLabelTargets)):
            model = fine_tune_reference_model(self._get_encoder(), contents, targets, selector, model_type, seed)
        else:
            # The linear ensemble replaces the paper's first fit: it is more accurate, and costs almost nothing.
            rng = np.random.default_rng(seed)
            teacher = fit_ensemble(pool, targets, select_round_strategy(options).self_training, rng)
            selection = None
            if selector and teacher.is_multi_label:
                selection, method = select_class_aware(teacher.predict_pool(pool), targets), "class-aware"
            elif selector:
                selection = selector(create_pseudo_label_input(pool, targets, teacher, rng), rng)
            model = fine_tune_text_model(self._get_encoder(), contents, targets, selection, model_type, seed)
        return model, TrainingReport(
            model=model_type,
            self_training=method,
            device=select_device().type,
            step_count=model.step_count,
            pseudo_label_count=model.pseudo_label_count,
        )

    def load_fine_tuned(self, weights_path: Path) -> FineTunedTextModel:
        return FineTunedTextModel.load(self._get_encoder(), weights_path)

    def export_classifier(self, request: ClassifierExportRequest, weights_path: Path, directory: Path) -> np.ndarray:
        export_model = export_transformers_model if request.model == "bert" else export_setfit_model
        texts, evaluation_texts = list(map(str, request.contents)), list(map(str, request.evaluation_contents))
        model = self.load_fine_tuned(weights_path)
        return export_model(model, texts, request.class_mask, request.class_names, directory, evaluation_texts)

    def _get_encoder(self) -> TextEncoder:
        with explain_loading_error(self._spec.name):
            return load_text_encoder(self._spec.name, self._spec.commit, self._spec.cache_name)
