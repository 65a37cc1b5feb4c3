import numpy as np
import pytest
import torch

from models.text import classifiers, fixed_step_training
from models.text.classifiers import BertClassifier, SetFitClassifier
from models.text.fine_tuning import FineTunedTextModel, fine_tune_reference_model, fine_tune_text_model
from models.text.reference_self_training import run_self_training
from models.text.trainable_encoder import TrainableEncoder
from strategies.classification.targets import ClassTargets
from strategies.self_training.pseudo_labels import PseudoLabelSelection
from strategies.self_training.selectors import AcTune, Hast, Nest, Ust, Verips

TRUE_CLASSES = np.arange(60) % 2
each_model_type = pytest.mark.parametrize("model_type", ["setfit", "bert"])
each_entry_point = pytest.mark.parametrize("fine_tune", [fine_tune_text_model, fine_tune_reference_model])


def create_true_targets(rows, class_count=2):
    return ClassTargets(np.array(rows, int), TRUE_CLASSES[np.array(rows, int)], class_count)


def compute_class_separation(embeddings):
    """Return the distance between the class means, relative to the spread within a class."""
    mean_distance = np.linalg.norm(embeddings[::2].mean(0) - embeddings[1::2].mean(0))
    return mean_distance / np.linalg.norm(embeddings[::2].std(0))


def predict_pool(classifier):
    return classifier.predict_probabilities(classifier.embed(np.arange(60)))


def get_dropout_layers(classifier):
    return [layer for layer in classifier.encoder.model.modules() if isinstance(layer, torch.nn.Dropout)]


def record_encoded_rows(classifier, monkeypatch):
    """Return a list that receives each row that `classifier` encodes with gradients."""
    encoded_rows, encode_rows = [], classifier._encode_rows
    monkeypatch.setattr(classifier, "_encode_rows", lambda rows: encoded_rows.extend(rows) or encode_rows(rows))
    return encoded_rows


@pytest.fixture(autouse=True)
def shorten_training(monkeypatch):
    """The reference learning rate suits pretrained weights. Random weights need a higher one to learn quickly."""
    monkeypatch.setattr(classifiers, "LEARNING_RATE", 3e-3)
    monkeypatch.setattr(classifiers, "MAX_EPOCH_COUNT", 6)
    monkeypatch.setattr(fixed_step_training, "MAX_CPU_STEP_COUNT", 12)
    monkeypatch.setattr(fixed_step_training, "MAX_ACCELERATOR_STEP_COUNT", 12)


@pytest.fixture
def create_classifier(base_encoder, texts):
    encoder = TrainableEncoder(base_encoder, None)

    def create_pretrained_classifier(classifier_type, micro_batch_token_count=2048, **settings):
        encoder.reset_weights()
        torch.manual_seed(0)
        return classifier_type(encoder, base_encoder.tokenize(texts), 2, micro_batch_token_count, **settings)

    return create_pretrained_classifier


@pytest.mark.integration
@each_model_type
@pytest.mark.parametrize(
    "selector", [None, Hast(), Nest(), Verips(), AcTune(), Ust(pass_count=2)], ids=lambda value: type(value).__name__
)
def test_reference_model_learns_with_each_selector(base_encoder, texts, model_type, selector, monkeypatch):
    monkeypatch.setattr(classifiers, "MAX_EPOCH_COUNT", 15)
    targets = create_true_targets(range(20))
    model = fine_tune_reference_model(base_encoder, texts, targets, selector, model_type, seed=0, min_step_count=6)
    probabilities, _ = model.predict(texts)
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert (probabilities.argmax(axis=1) == TRUE_CLASSES).mean() > 0.8
    assert (model.pseudo_label_count > 0) == (selector is not None)


@each_model_type
@pytest.mark.parametrize("rows", [[0], [0, 2, 4], [0, 1]], ids=["one label", "one class", "one of each"])
@pytest.mark.parametrize("selector", [Hast(), Ust(pass_count=2)], ids=["hast", "ust"])
def test_reference_model_accepts_few_labels(base_encoder, texts, model_type, rows, selector, monkeypatch):
    monkeypatch.setattr(classifiers, "MAX_EPOCH_COUNT", 1)
    model = fine_tune_reference_model(base_encoder, texts[:10], create_true_targets(rows, 3), selector, model_type, 0)
    probabilities, _ = model.predict(texts)
    assert probabilities.shape == (60, 3)
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)


def test_setfit_gives_absent_class_zero_probability(base_encoder, texts):
    targets = ClassTargets(np.arange(20), 2 * TRUE_CLASSES[:20], 3)
    probabilities, _ = fine_tune_reference_model(base_encoder, texts, targets, None, "setfit", seed=0).predict(texts)
    assert not probabilities[:, 1].any()
    assert (probabilities.argmax(axis=1) == 2 * TRUE_CLASSES).mean() > 0.9


@pytest.mark.parametrize(("label_count", "min_step_count", "expected_step_count"), [(130, 0, 7), (20, 5, 5)])
def test_setfit_runs_one_step_per_40_pairs(create_classifier, label_count, min_step_count, expected_step_count):
    classifier = create_classifier(SetFitClassifier, min_step_count=min_step_count)
    classifier.fit(create_true_targets(np.arange(label_count) % 60), np.ones(label_count), np.random.default_rng(0))
    assert classifier.step_count == expected_step_count


# BERT uses a tenth of each class for validation.
@pytest.mark.parametrize(
    ("classifier_type", "loss_name", "expected_class_counts"),
    [(SetFitClassifier, "compute_pair_loss", [20, 20]), (BertClassifier, "compute_weighted_cross_entropy", [18, 18])],
)
def test_fit_passes_each_weight_with_its_item(
    create_classifier, classifier_type, loss_name, expected_class_counts, monkeypatch
):
    classifier, compute_loss, loss_weights = create_classifier(classifier_type), getattr(classifiers, loss_name), []

    def record_weights(*arguments):
        loss_weights.extend(arguments[-1].ravel().tolist())
        return compute_loss(*arguments)

    monkeypatch.setattr(classifiers, loss_name, record_weights)
    encoded_rows = record_encoded_rows(classifier, monkeypatch)
    targets = create_true_targets(range(59, 19, -1))
    classifier.fit(targets, targets.rows.astype(float), np.random.default_rng(0))
    assert loss_weights == encoded_rows
    assert np.bincount(TRUE_CLASSES[np.unique(encoded_rows)]).tolist() == expected_class_counts


def test_bert_trains_on_only_item_of_class(create_classifier, monkeypatch):
    classifier = create_classifier(BertClassifier)
    encoded_rows = record_encoded_rows(classifier, monkeypatch)
    classifier.fit(create_true_targets([0, 2, 4, 6, 8, 1]), np.ones(6), np.random.default_rng(0))
    assert 1 in encoded_rows


def test_bert_ignores_wrong_labels_with_zero_weight(create_classifier):
    classifier = create_classifier(BertClassifier)
    targets = ClassTargets(np.arange(5), np.array([0, 1, 1, 0, 1]), 2)
    classifier.fit(targets, np.array([2.5, 2.5, 0, 0, 0]), np.random.default_rng(0))
    assert (predict_pool(classifier).argmax(axis=1) == TRUE_CLASSES).mean() > 0.9


@pytest.mark.parametrize(
    ("classifier_type", "settings"), [(SetFitClassifier, {"min_step_count": 3}), (BertClassifier, {})]
)
def test_fit_is_independent_of_micro_batch_size(create_classifier, classifier_type, settings):
    def fit_and_predict(micro_batch_token_count):
        classifier = create_classifier(classifier_type, micro_batch_token_count, **settings)
        for layer in get_dropout_layers(classifier):
            layer.p = 0
        classifier.fit(create_true_targets(range(5)), np.linspace(0.5, 1.5, 5), np.random.default_rng(0))
        return predict_pool(classifier)

    assert fit_and_predict(44) == pytest.approx(fit_and_predict(2048), abs=0.05)


def test_run_self_training_keeps_first_fit_if_verifier_selects_nothing(create_classifier):
    def select_nothing(selector_input, rng):
        selector_input.predict_with_verifier(np.arange(5))
        return selector_input.create_selection(np.arange(0))

    def fit_and_predict(selector):
        targets, rng = create_true_targets(range(50)), np.random.default_rng(0)
        classifier, pseudo_label_count = run_self_training(
            lambda: create_classifier(SetFitClassifier), targets, selector, rng
        )
        return classifier.step_count, pseudo_label_count, predict_pool(classifier).tolist()

    assert fit_and_predict(select_nothing) == fit_and_predict(None)


def test_run_self_training_raises_dropout_only_for_second_fit_of_ust(create_classifier):
    recorded_rates = []

    def get_dropout_rates(classifier):
        return {layer.p for layer in get_dropout_layers(classifier)}

    class RecordingClassifier(SetFitClassifier):
        def fit(self, *arguments, **options):
            recorded_rates.append(get_dropout_rates(self))
            super().fit(*arguments, **options)

    targets, rng = create_true_targets(range(10)), np.random.default_rng(0)
    classifier, _ = run_self_training(lambda: create_classifier(RecordingClassifier), targets, Ust(pass_count=2), rng)
    assert [*recorded_rates, get_dropout_rates(classifier)] == [{0.1}, {0.3}, {0.1}]


@each_model_type
@pytest.mark.parametrize("pseudo_label_count", [0, 40])
def test_fine_tune_text_model_separates_classes(base_encoder, texts, model_type, pseudo_label_count, monkeypatch):
    monkeypatch.setattr(fixed_step_training, "UPPER_LAYER_LEARNING_RATE", 3e-3)
    monkeypatch.setattr(fixed_step_training, "FULL_MODEL_LEARNING_RATE", 3e-3)
    pretrained_embeddings = base_encoder.model.encode(texts)
    pseudo_targets = create_true_targets(range(20, 20 + pseudo_label_count))
    selection = PseudoLabelSelection(pseudo_targets, np.ones(pseudo_label_count))
    model = fine_tune_text_model(base_encoder, texts, create_true_targets(range(20)), selection, model_type, seed=0)
    assert model.pseudo_label_count == pseudo_label_count
    assert compute_class_separation(model.embed(texts)) > 1.2 * compute_class_separation(pretrained_embeddings)
    assert np.array_equal(base_encoder.model.encode(texts), pretrained_embeddings)


def test_fine_tune_text_model_never_samples_zero_weight_items(base_encoder, texts):
    def fit_and_embed(zero_weight_class):
        classes = np.where(np.arange(20, 60) < 40, TRUE_CLASSES[20:], zero_weight_class)
        selection = PseudoLabelSelection(ClassTargets(np.arange(20, 60), classes, 2), np.repeat([1.0, 0.0], 20))
        targets = create_true_targets(range(20))
        return fine_tune_text_model(base_encoder, texts, targets, selection, "setfit", seed=0).embed(texts)

    assert np.array_equal(fit_and_embed(0), fit_and_embed(1))


@each_entry_point
def test_fine_tuning_is_reproducible_from_seed_and_from_file(base_encoder, texts, fine_tune, tmp_path):
    def fit_model(seed):
        return fine_tune(base_encoder, texts, create_true_targets(range(50)), None, "setfit", seed)

    probe_texts, path = [*texts, "cat red " * 20], tmp_path / "model.safetensors"
    model = fit_model(0)
    embeddings = model.embed(probe_texts)
    model.save(path)
    assert not np.array_equal(fit_model(1).embed(probe_texts), embeddings)
    assert np.array_equal(FineTunedTextModel.load(base_encoder, path).embed(probe_texts), embeddings)
    assert np.array_equal(fit_model(0).embed(probe_texts), embeddings)


@each_entry_point
def test_fine_tuning_retries_with_smaller_batch_when_out_of_memory(base_encoder, texts, fine_tune, monkeypatch):
    batch_sizes, encode_sequences = [], TrainableEncoder.__call__

    def encode_with_memory_limit(self, sequences, *arguments):
        batch_sizes.append(len(sequences))
        if len(sequences) > 10:
            raise torch.OutOfMemoryError
        return encode_sequences(self, sequences, *arguments)

    monkeypatch.setattr(TrainableEncoder, "__call__", encode_with_memory_limit)
    assert fine_tune(base_encoder, texts, create_true_targets(range(20)), None, "setfit", 0).step_count > 0
    assert batch_sizes[0] > 10 >= batch_sizes[-1]
