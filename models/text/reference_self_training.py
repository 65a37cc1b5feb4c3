"""One self-training iteration of Schröder and Heyer (arXiv 2406.09206): fit, select pseudo-labels, and fit again."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import torch

from models.text.classifiers import TextClassifier
from strategies.classification.targets import ClassTargets
from strategies.self_training.pseudo_labels import PseudoLabelInput, PseudoLabelSelector
from strategies.self_training.selectors import Ust

# The dropout rate of UST's second fit in the paper's published code.
UST_DROPOUT_RATE = 0.3


def run_self_training(
    create_classifier: Callable[[], TextClassifier],
    targets: ClassTargets,
    selector: PseudoLabelSelector | None,
    rng: np.random.Generator,
) -> tuple[TextClassifier, int]:
    """Return the trained classifier and its number of pseudo-labels.

    `create_classifier` returns a classifier with the pretrained weights. All of its results share one encoder.
    """
    classifier = create_classifier()
    classifier.fit(targets, np.ones(len(targets)), rng, is_final_fit=selector is None)
    if selector is None:
        return classifier, 0

    def predict_with_dropout(rows: np.ndarray, pass_count: int) -> np.ndarray:
        return np.stack(
            [classifier.predict_probabilities(classifier.embed(rows, use_dropout=True)) for _ in range(pass_count)]
        )

    def predict_with_verifier(rows: np.ndarray) -> np.ndarray:
        saved_weights = classifier.encoder.copy_weights()
        verifier = create_classifier()
        verifier.fit(targets, np.ones(len(targets)), rng)
        verifier_probabilities = verifier.predict_probabilities(verifier.embed(rows))
        classifier.encoder.load_weights(saved_weights)
        return verifier_probabilities

    embeddings = classifier.embed(np.arange(len(classifier.sequences)))
    probabilities = classifier.predict_probabilities(embeddings)
    selector_input = PseudoLabelInput(probabilities, embeddings, targets, predict_with_dropout, predict_with_verifier)
    selection = selector(selector_input, rng)
    if len(selection.pseudo_targets):
        with contextlib.ExitStack() as stack:
            if isinstance(selector, Ust):
                stack.enter_context(_override_dropout_rate(classifier.encoder.model, UST_DROPOUT_RATE))
            classifier.fit(*selection.merge_with_labels(targets), rng)
    return classifier, len(selection.pseudo_targets)


@contextlib.contextmanager
def _override_dropout_rate(network: torch.nn.Module, dropout_rate: float) -> Iterator[None]:
    original_rates = {layer: layer.p for layer in network.modules() if isinstance(layer, torch.nn.Dropout)}
    for layer in original_rates:
        layer.p = dropout_rate
    try:
        yield
    finally:
        for layer, original_rate in original_rates.items():
            layer.p = original_rate
