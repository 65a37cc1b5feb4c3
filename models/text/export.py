"""Export of a fine-tuned text encoder with a new head, for use without labelloop.

Each export function fits a head to `texts` and their (n, classes) boolean `class_mask`, saves the model in
`output_directory`, and returns the saved model's predicted class mask for `evaluation_texts`.
"""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModelForSequenceClassification

from models.text.encoder import get_layers, get_transformer
from models.text.fine_tuning import FineTunedTextModel
from strategies.evaluation.metrics import get_top_class_mask

# These were set during development; no tuning run is recorded.
_BATCH_SIZE = 16
_REGULARIZATION_STRENGTH = 10.0
# The logit magnitude for a class that every text has or that no text has. Its sigmoid is 1 in float32.
_CONSTANT_CLASS_LOGIT = 20.0


def export_setfit_model(
    model: FineTunedTextModel,
    texts: list[str],
    class_mask: np.ndarray,
    class_names: Sequence[str],
    output_directory: Path,
    evaluation_texts: list[str],
) -> np.ndarray:
    """Save a model that `setfit.SetFitModel.from_pretrained` loads."""
    # setfit is slow to import, and only this function needs it.
    from setfit import SetFitModel

    encoder, is_multi_label = _assemble_full_encoder(model), _is_multi_label(class_mask)
    if prefix := model.encoder.base_encoder.prefix:
        encoder.prompts, encoder.default_prompt_name = {"query": prefix}, "query"
    head_classes = np.arange(len(class_names)) if is_multi_label else np.flatnonzero(class_mask.any(axis=0))
    head_targets = class_mask.astype(int) if is_multi_label else class_mask[:, head_classes].argmax(axis=1)
    regression = _create_regression()
    head = make_pipeline(StandardScaler(), OneVsRestClassifier(regression) if is_multi_label else regression)
    head.fit(encoder.encode(texts), head_targets)
    SetFitModel(
        encoder,
        head,
        multi_target_strategy="one-vs-rest" if is_multi_label else None,
        labels=[class_names[index] for index in head_classes.tolist()],
    ).save_pretrained(output_directory)
    if not evaluation_texts:
        return np.empty((0, len(class_names)), bool)
    predicted = head.predict(encoder.encode(evaluation_texts))
    if is_multi_label:
        return np.asarray(predicted > 0)
    return np.asarray(head_classes[predicted][:, None] == np.arange(len(class_names)))


def export_transformers_model(
    model: FineTunedTextModel,
    texts: list[str],
    class_mask: np.ndarray,
    class_names: Sequence[str],
    output_directory: Path,
    evaluation_texts: list[str],
) -> np.ndarray:
    """Save a model that `transformers.AutoModelForSequenceClassification` loads.

    Each architecture has its own pooling for classification, so the output layer is fitted to its actual inputs.
    """
    encoder, is_multi_label = _assemble_full_encoder(model), _is_multi_label(class_mask)
    get_transformer(encoder).save_pretrained(output_directory)
    encoder.tokenizer.save_pretrained(output_directory)
    network = AutoModelForSequenceClassification.from_pretrained(
        output_directory,
        id2label=dict(enumerate(class_names)),
        problem_type="multi_label_classification" if is_multi_label else "single_label_classification",
    )
    output_layer = [module for module in network.modules() if isinstance(module, torch.nn.Linear)][-1]

    def extract_features(input_texts: list[str]) -> np.ndarray:
        layer_inputs = [torch.empty(0, output_layer.in_features)]
        with output_layer.register_forward_pre_hook(lambda _, inputs: layer_inputs.append(inputs[0])), torch.no_grad():
            for start in range(0, len(input_texts), _BATCH_SIZE):
                batch = input_texts[start : start + _BATCH_SIZE]
                network(**encoder.tokenizer(batch, padding=True, truncation=True, return_tensors="pt"))
        return torch.cat(layer_inputs).numpy()

    weight, bias = _fit_output_layer(extract_features(texts), class_mask)
    output_layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    network.save_pretrained(output_directory)
    logits = extract_features(evaluation_texts) @ weight.T + bias
    return np.asarray(logits > 0 if is_multi_label else get_top_class_mask(logits))


def _fit_output_layer(features: np.ndarray, class_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight and bias of one-vs-rest logistic regressions, with standardization folded in."""
    scaler = StandardScaler().fit(features)
    weight = np.zeros((class_mask.shape[1], features.shape[1]))
    bias = np.where(class_mask.all(axis=0), _CONSTANT_CLASS_LOGIT, -_CONSTANT_CLASS_LOGIT)
    for class_index in np.flatnonzero(class_mask.any(axis=0) & ~class_mask.all(axis=0)):
        regression = _create_regression().fit(scaler.transform(features), class_mask[:, class_index])
        weight[class_index] = regression.coef_[0] / scaler.scale_
        bias[class_index] = regression.intercept_[0] - weight[class_index] @ scaler.mean_
    return weight, bias


def _create_regression() -> LogisticRegression:
    return LogisticRegression(alpha=_REGULARIZATION_STRENGTH, max_iter=1000)


def _is_multi_label(class_mask: np.ndarray) -> bool:
    return bool((class_mask.sum(axis=1) != 1).any())


def _assemble_full_encoder(model: FineTunedTextModel) -> SentenceTransformer:
    """Return a CPU copy of the fine-tuned layers, with the frozen pretrained layers inserted below them."""
    encoder = copy.deepcopy(model.encoder.model).cpu()
    layers = get_layers(get_transformer(encoder))
    pretrained_layers = get_layers(get_transformer(model.encoder.base_encoder.model))
    for frozen_layer in reversed(pretrained_layers[: len(pretrained_layers) - len(layers)]):
        layers.insert(0, copy.deepcopy(frozen_layer).cpu())
    return encoder.eval()
