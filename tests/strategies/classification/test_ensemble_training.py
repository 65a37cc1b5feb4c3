from dataclasses import replace

import numpy as np
import pytest

from strategies.classification.ensemble_training import fit_ensemble
from strategies.classification.targets import ClassTargets
from strategies.evaluation.metrics import compute_calibration_error
from strategies.feature_pool import FeaturePool, FeatureSet, FineTunedFeatureSet
from strategies.projections import normalize_rows
from strategies.self_training.selectors import Hast

TRUE_CLASSES = np.arange(800) % 4
ALL_ROWS = np.arange(800)
SEEDS = range(4)


def fit_seeded_ensemble(pool, targets, self_training="mixture"):
    return fit_ensemble(pool, targets, self_training, np.random.default_rng(0))


def compute_accuracy(pool, targets, self_training="mixture", true_classes=TRUE_CLASSES):
    is_correct = fit_seeded_ensemble(pool, targets, self_training).predict_pool(pool).argmax(axis=1) == true_classes
    return is_correct[targets.get_unlabelled_rows(len(pool))].mean()


def sample_noise_features(seed, row_count=800):
    return normalize_rows(np.random.default_rng(100 + seed).normal(size=(row_count, 16)))


def test_fit_ensemble_predicts_uniform_distribution_without_targets(blobs):
    pool = FeaturePool((blobs.create_feature_set(TRUE_CLASSES),))
    assert fit_seeded_ensemble(pool, blobs.create_targets(TRUE_CLASSES, 0)).predict_pool(pool) == pytest.approx(0.25)


@pytest.mark.parametrize("self_training", ["mixture", Hast()], ids=["mixture", "hast"])
def test_fit_ensemble_gains_from_self_training_on_clustered_classes(self_training, blobs):
    targets, pools = (
        blobs.create_targets(TRUE_CLASSES, 3),
        [FeaturePool((blobs.create_feature_set(TRUE_CLASSES, 0.35, seed),)) for seed in SEEDS],
    )
    assert (
        np.mean(
            [compute_accuracy(pool, targets, self_training) - compute_accuracy(pool, targets, "none") for pool in pools]
        )
        > 0.01
    )


def test_fit_ensemble_returns_calibrated_probabilities(blobs):
    targets, pools = (
        blobs.create_targets(TRUE_CLASSES, 30),
        [FeaturePool((blobs.create_feature_set(TRUE_CLASSES, 0.6, seed),)) for seed in SEEDS],
    )
    pool_probabilities = [fit_seeded_ensemble(pool, targets).predict_pool(pool) for pool in pools]
    assert (
        np.mean(
            [
                compute_calibration_error(probabilities.max(axis=1), probabilities.argmax(axis=1) == TRUE_CLASSES)
                for probabilities in pool_probabilities
            ]
        )
        < 0.1
    )


def test_fit_ensemble_has_low_confidence_on_noise_features(blobs):
    targets, pools = (
        blobs.create_targets(TRUE_CLASSES, 15),
        [FeaturePool((FeatureSet(sample_noise_features(seed)),)) for seed in SEEDS],
    )
    assert np.mean([fit_seeded_ensemble(pool, targets).predict_pool(pool).max(axis=1) > 0.6 for pool in pools]) < 0.1


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_ensemble_tolerates_frozen_noise_feature_set(seed, blobs):
    feature_set, targets = blobs.create_feature_set(TRUE_CLASSES, seed=seed), blobs.create_targets(TRUE_CLASSES, 15)
    assert (
        compute_accuracy(FeaturePool((feature_set, FeatureSet(sample_noise_features(seed)))), targets)
        > compute_accuracy(FeaturePool((feature_set,)), targets) - 0.05
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_ensemble_keeps_informative_fine_tuned_features(seed, blobs):
    frozen, targets = (blobs.create_feature_set(TRUE_CLASSES, 0.7, seed),), blobs.create_targets(TRUE_CLASSES, 15)
    pool = FeaturePool(
        frozen, FineTunedFeatureSet(blobs.create_feature_set(TRUE_CLASSES, 0.2, seed + 10), ALL_ROWS, targets.rows[:40])
    )
    assert fit_seeded_ensemble(pool, targets).fine_tuned_share > 0.5
    assert compute_accuracy(pool, targets) > compute_accuracy(FeaturePool(frozen), targets) + 0.15


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_ensemble_downweights_uninformative_fine_tuned_features(seed, blobs):
    frozen, targets = (blobs.create_feature_set(TRUE_CLASSES, 0.4, seed),), blobs.create_targets(TRUE_CLASSES, 25)
    pool = FeaturePool(
        frozen, FineTunedFeatureSet(FeatureSet(sample_noise_features(seed)), ALL_ROWS, targets.rows[:40])
    )
    assert fit_seeded_ensemble(pool, targets).fine_tuned_share < 0.3
    assert compute_accuracy(pool, targets) > compute_accuracy(FeaturePool(frozen), targets) - 0.05


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_ensemble_excludes_training_rows_from_fine_tuned_validation(seed, blobs):
    frozen, targets = (blobs.create_feature_set(TRUE_CLASSES, 0.4, seed),), blobs.create_targets(TRUE_CLASSES, 50)
    features, training_rows = sample_noise_features(seed), targets.rows[:160]
    features[training_rows] = blobs.create_feature_set(TRUE_CLASSES, 0.02).features[training_rows]
    ensemble = fit_seeded_ensemble(
        FeaturePool(frozen, FineTunedFeatureSet(FeatureSet(features), ALL_ROWS, training_rows)), targets
    )
    leaked_ensemble = fit_seeded_ensemble(
        FeaturePool(frozen, FineTunedFeatureSet(FeatureSet(features), ALL_ROWS, training_rows[:0])), targets
    )
    assert ensemble.fine_tuned_share < min(0.35, leaked_ensemble.fine_tuned_share - 0.1)


def test_fit_ensemble_uses_frozen_heads_for_rows_without_fine_tuned_features(blobs):
    frozen, targets, rows = (
        FeaturePool((blobs.create_feature_set(TRUE_CLASSES, 0.7),)),
        blobs.create_targets(TRUE_CLASSES, 15),
        ALL_ROWS[ALL_ROWS % 3 > 0],
    )
    pool = replace(
        frozen,
        fine_tuned=FineTunedFeatureSet(blobs.create_feature_set(TRUE_CLASSES[rows], 0.1), rows, targets.rows[:30]),
    )
    probabilities = fit_seeded_ensemble(pool, targets).predict_pool(pool)
    assert probabilities[::3] == pytest.approx(fit_seeded_ensemble(frozen, targets).predict_pool(frozen)[::3])
    assert (probabilities[rows].argmax(axis=1) == TRUE_CLASSES[rows]).mean() > 0.9


def test_fit_ensemble_drops_fine_tuned_features_that_cover_no_target(blobs):
    pool = FeaturePool(
        (blobs.create_feature_set(TRUE_CLASSES),),
        FineTunedFeatureSet(blobs.create_feature_set(TRUE_CLASSES[100:]), ALL_ROWS[100:], ALL_ROWS[:0]),
    )
    assert fit_seeded_ensemble(pool, blobs.create_targets(TRUE_CLASSES, 5)).fine_tuned_share == 0


def test_fit_ensemble_gains_from_informative_class_names(blobs):
    targets, feature_sets = (
        blobs.create_targets(TRUE_CLASSES, 1),
        [blobs.create_feature_set(TRUE_CLASSES, 0.45, seed) for seed in SEEDS],
    )
    class_name_features = normalize_rows(np.eye(4, 16) - np.eye(4, 16).mean(axis=0))
    accuracy_gains = [
        compute_accuracy(FeaturePool((replace(feature_set, class_name_features=class_name_features),)), targets)
        - compute_accuracy(FeaturePool((feature_set,)), targets)
        for feature_set in feature_sets
    ]
    assert np.mean(accuracy_gains) > 0.03


@pytest.mark.parametrize("name_kind", ["random", "swapped", "identical"])
def test_fit_ensemble_tolerates_uninformative_class_names(name_kind, blobs):
    targets, accuracy_losses = blobs.create_targets(TRUE_CLASSES, 5), []
    for seed in SEEDS:
        feature_set = blobs.create_feature_set(TRUE_CLASSES, 0.35, seed)
        class_name_features = {
            "random": sample_noise_features(seed, 4),
            "swapped": np.eye(4, 16)[::-1],
            "identical": np.ones((4, 16)),
        }[name_kind]
        feature_set_with_names = replace(
            feature_set, class_name_features=normalize_rows(class_name_features - class_name_features.mean(axis=0))
        )
        accuracy_losses.append(
            compute_accuracy(FeaturePool((feature_set,)), targets)
            - compute_accuracy(FeaturePool((feature_set_with_names,)), targets)
        )
    assert np.mean(accuracy_losses) < 0.03


@pytest.mark.parametrize("self_training", ["mixture", "none", Hast()], ids=["mixture", "none", "hast"])
@pytest.mark.parametrize("labels_per_class", [(4, 4, 4), (34, 3, 3)], ids=["balanced labels", "imbalanced labels"])
def test_fit_ensemble_recalls_all_classes_of_imbalanced_pool(self_training, labels_per_class, blobs):
    true_classes = np.repeat([0, 1, 2], [900, 50, 50])
    rows = np.concatenate(
        [
            np.flatnonzero(true_classes == class_index)[:label_count]
            for class_index, label_count in enumerate(labels_per_class)
        ]
    )
    recalls = []
    for seed in SEEDS:
        pool = FeaturePool((blobs.create_feature_set(true_classes, 0.2, seed),))
        predicted = (
            fit_seeded_ensemble(pool, ClassTargets(rows, true_classes[rows], 3), self_training)
            .predict_pool(pool)
            .argmax(axis=1)
        )
        recalls.append([(predicted[true_classes == class_index] == class_index).mean() for class_index in range(3)])
    assert np.mean(recalls, axis=0).min() > 0.7


def test_fit_ensemble_follows_labels_that_cross_validation_contradicts():
    # Each label's nearest neighbour has the other class, so every out-of-fold prediction is wrong.
    features = normalize_rows(np.array([[1, 0.3], [-1, 0.3], [1, -0.3], [-1, -0.3]] * 3))
    classes = np.array([0, 0, 1, 1] * 3)
    targets = ClassTargets(np.arange(4), classes[:4], 2)
    assert compute_accuracy(FeaturePool((FeatureSet(features),)), targets, "none", classes) == 1
