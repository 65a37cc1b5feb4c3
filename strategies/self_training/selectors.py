"""The five pseudo-label selectors that Schröder and Heyer compare (arXiv 2406.09206).

Each is a frozen dataclass of hyperparameters that implements `PseudoLabelSelector`. The constants and defaults are
those of the code published with that paper. docs/methods.md lists the differences from it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from strategies.classification.targets import ClassTargets
from strategies.clustering import fit_kmeans
from strategies.evaluation.metrics import compute_entropy, compute_margin
from strategies.projections import find_nearest_neighbors, normalize_rows
from strategies.self_training.pseudo_labels import PseudoLabelInput, PseudoLabelSelection

HAST_CONFIDENCE_THRESHOLD = 0.5
HAST_MAX_CLASS_WEIGHT = 10
NEST_CONFIDENCE_THRESHOLD = 0.9
NEST_NEIGHBOR_DISAGREEMENT_WEIGHT = 0.1
VERIPS_MIN_MARGIN = 0.9
ACTUNE_CONFIDENCE_THRESHOLD = 0.6
ACTUNE_CLASS_ENTROPY_WEIGHT = 0.5
UST_LOG_VARIANCE_SCALE = 0.1
UST_MIN_SAMPLE_WEIGHT = 0.4


@dataclass(frozen=True)
class Hast:
    """Hard-label neighbourhood-regularized self-training (Schröder and Heyer 2024).

    An item is selected if its top probability exceeds `HAST_CONFIDENCE_THRESHOLD`, and more than half of its nearest
    unlabelled neighbours have the same predicted class. With N selected items, h_c of them in class c of C, and
    z_c = (N / C - h_c) / max(1, h_c), its weight is beta * alpha_c, where alpha_c = 10 / (1 + exp(-z_c)).
    """

    neighbor_count: int = 14
    """The paper's k. 0 disables the vote."""
    pseudo_label_weight: float = 0.1
    """The paper's beta. 1 disables the down-weighting of pseudo-labels."""
    use_class_weights: bool = True
    """False sets every alpha_c to 1."""

    def __call__(self, teacher: PseudoLabelInput, rng: np.random.Generator) -> PseudoLabelSelection:
        rows = teacher.sample_unlabelled_rows(rng)
        probabilities = teacher.probabilities[rows]
        predicted_classes = probabilities.argmax(axis=1)
        selected_indices = np.flatnonzero(probabilities.max(axis=1) > HAST_CONFIDENCE_THRESHOLD)
        neighbor_count = min(self.neighbor_count, len(rows) - 1)
        if neighbor_count > 0:
            features = normalize_rows(teacher.features[rows])
            neighbors = find_nearest_neighbors(features[selected_indices], features, neighbor_count, selected_indices)
            vote_counts = (predicted_classes[neighbors] == predicted_classes[selected_indices, None]).sum(axis=1)
            selected_indices = selected_indices[vote_counts > neighbor_count / 2]
        selected_classes = predicted_classes[selected_indices]
        class_weights = self._compute_class_weights(selected_classes, teacher.targets.class_count)
        weights = self.pseudo_label_weight * class_weights[selected_classes]
        return teacher.create_selection(rows[selected_indices], weights)

    def _compute_class_weights(self, selected_classes: np.ndarray, class_count: int) -> np.ndarray:
        if not self.use_class_weights:
            return np.ones(class_count)
        class_sizes = np.bincount(selected_classes, minlength=class_count)
        return np.asarray(HAST_MAX_CLASS_WEIGHT * expit((class_sizes.mean() - class_sizes) / class_sizes.clip(1)))


@dataclass(frozen=True)
class Nest:
    """Neighbourhood-regularized self-training (Xu et al. 2023).

    It takes the `items_per_label` items for each label that have the smallest divergence, and selects those whose top
    probability exceeds `NEST_CONFIDENCE_THRESHOLD`.
    """

    neighbor_count: int = 7
    items_per_label: int = 10

    def __call__(self, teacher: PseudoLabelInput, rng: np.random.Generator) -> PseudoLabelSelection:
        rows = teacher.sample_unlabelled_rows(rng)
        if len(teacher.targets):
            rows = rows[np.argsort(self.compute_divergence(teacher, rows), kind="stable")]
        rows = rows[: self.items_per_label * len(teacher.targets)]
        return teacher.create_selection(rows[teacher.probabilities[rows].max(axis=1) > NEST_CONFIDENCE_THRESHOLD])

    def compute_divergence(self, teacher: PseudoLabelInput, rows: np.ndarray) -> np.ndarray:
        """Return mean_j KL(q_j | p) + 0.1 mean_j KL(mean q | q_j) for each of `rows`.

        p is the item's prediction, and q_j are the predictions for its `neighbor_count` nearest labelled items.
        """
        features, labelled_rows = normalize_rows(teacher.features), teacher.targets.rows
        neighbor_count = min(self.neighbor_count, len(labelled_rows))
        neighbors = find_nearest_neighbors(features[rows], features[labelled_rows], neighbor_count)
        neighbor_probabilities = teacher.probabilities[labelled_rows[neighbors]]
        item_divergence = _compute_kl_divergence(neighbor_probabilities, teacher.probabilities[rows, None]).mean(axis=1)
        mean_probabilities = neighbor_probabilities.mean(axis=1, keepdims=True)
        neighbor_disagreement = _compute_kl_divergence(mean_probabilities, neighbor_probabilities).mean(axis=1)
        return np.asarray(item_divergence + NEST_NEIGHBOR_DISAGREEMENT_WEIGHT * neighbor_disagreement)


@dataclass(frozen=True)
class Verips:
    """Verified pseudo-label selection (Gilhuber et al. 2022).

    An item is selected if its margin is at least `VERIPS_MIN_MARGIN` and the verifier predicts the same class.
    """

    def __call__(self, teacher: PseudoLabelInput, rng: np.random.Generator) -> PseudoLabelSelection:
        rows = teacher.sample_unlabelled_rows(rng)
        rows = rows[compute_margin(teacher.probabilities[rows]) >= VERIPS_MIN_MARGIN]
        if len(rows):
            verifier_classes = teacher.predict_with_verifier(rows).argmax(axis=1)
            rows = rows[verifier_classes == teacher.probabilities[rows].argmax(axis=1)]
        return teacher.create_selection(rows)


@dataclass(frozen=True)
class AcTune:
    """The self-training component of AcTune (Yu et al. 2022).

    Items whose top probability exceeds `ACTUNE_CONFIDENCE_THRESHOLD` are clustered, weighted by their entropy, and
    `select_from_clusters` selects among them. The pseudo-labels have the same total weight as the labels.
    """

    cluster_count: int = 10
    selected_cluster_count: int = 5
    items_per_cluster: int = 5

    def __call__(self, teacher: PseudoLabelInput, rng: np.random.Generator) -> PseudoLabelSelection:
        rows = teacher.targets.get_unlabelled_rows(len(teacher.features))
        rows = rows[teacher.probabilities[rows].max(axis=1) > ACTUNE_CONFIDENCE_THRESHOLD]
        if len(rows) >= self.cluster_count:
            probabilities = teacher.probabilities[rows]
            sample_weights = compute_entropy(probabilities).clip(1e-6)
            kmeans = fit_kmeans(normalize_rows(teacher.features[rows]), self.cluster_count, rng, sample_weights)
            rows = rows[self.select_from_clusters(probabilities, kmeans.labels_)]
        if len(np.unique(teacher.probabilities[rows].argmax(axis=1))) < 2:
            rows = rows[:0]
        return teacher.create_selection(rows, max(1, len(teacher.targets)) / max(1, len(rows)))

    def select_from_clusters(self, probabilities: np.ndarray, cluster_indices: np.ndarray) -> np.ndarray:
        """Return the indices of the `items_per_cluster` least uncertain items in each of the lowest-scoring clusters.

        Uncertainty is normalized entropy. A cluster's score is its mean uncertainty plus a multiple of the entropy of
        its predicted classes. The unfilled quota of a small cluster carries over to the next one.
        """
        uncertainties = compute_entropy(probabilities) / np.log(probabilities.shape[1])

        def compute_cluster_score(members: np.ndarray) -> float:
            class_entropy = compute_entropy(np.bincount(probabilities[members].argmax(axis=1)) / len(members))
            return float(uncertainties[members].mean() + ACTUNE_CLASS_ENTROPY_WEIGHT * class_entropy)

        clusters = [np.flatnonzero(cluster_indices == cluster_index) for cluster_index in np.unique(cluster_indices)]
        selected_indices: list[int] = []
        for rank, members in enumerate(sorted(clusters, key=compute_cluster_score), 1):
            quota = min(rank, self.selected_cluster_count) * self.items_per_cluster - len(selected_indices)
            selected_indices.extend(members[np.argsort(uncertainties[members], kind="stable")[:quota]])
        return np.array(selected_indices, int)


@dataclass(frozen=True)
class Ust:
    """Uncertainty-aware self-training (Mukherjee and Awadallah 2020).

    A budget of `items_per_class` times the class count is allocated to the classes with the fewest items. Within a
    class, items are sampled in proportion to their easiness over `pass_count` dropout passes. Both the pseudo-labels
    and the labels are weighted by the variance of their predictions.
    """

    pass_count: int = 10
    items_per_class: int = 30

    def __call__(self, teacher: PseudoLabelInput, rng: np.random.Generator) -> PseudoLabelSelection:
        targets, rows = teacher.targets, teacher.sample_unlabelled_rows(rng)
        pass_probabilities = teacher.predict_with_dropout(np.concatenate([rows, targets.rows]), self.pass_count)
        classes, easiness, weights = self.score_items(pass_probabilities)
        classes, easiness, label_weights = classes[: len(rows)], easiness[: len(rows)], weights[len(rows) :]

        available_counts = np.bincount(classes, minlength=targets.class_count)
        budget = self.items_per_class * targets.class_count
        quotas = self.allocate_quotas(targets.class_counts, available_counts, budget, rng)
        # Sorting by an exponential variate divided by the weight is weighted sampling without replacement.
        order = np.argsort(rng.exponential(size=len(rows)) / easiness.clip(1e-12))
        selected_indices = np.concatenate(
            [order[classes[order] == class_index][:quota] for class_index, quota in enumerate(quotas)]
        )
        pseudo_targets = ClassTargets(rows[selected_indices], classes[selected_indices], targets.class_count)
        return PseudoLabelSelection(pseudo_targets, weights[selected_indices], label_weights)

    @staticmethod
    def score_items(pass_probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each item's class, easiness and sample weight, from (passes, items, classes) probabilities.

        Easiness is 1 - the BALD score in bits. The weight is max(0.4, -0.1 ln v), where v is the variance of the
        predicted class's probability.
        """
        mean_probabilities = pass_probabilities.mean(axis=0)
        classes = mean_probabilities.argmax(axis=1)
        mean_entropy = compute_entropy(pass_probabilities).mean(axis=0)
        bald_scores = (compute_entropy(mean_probabilities) - mean_entropy) / np.log(2)
        variances = pass_probabilities[:, np.arange(len(classes)), classes].var(axis=0)
        weights = (-UST_LOG_VARIANCE_SCALE * np.log(variances + 1e-8)).clip(UST_MIN_SAMPLE_WEIGHT)
        return classes, (1 - bald_scores).clip(0), weights

    @staticmethod
    def allocate_quotas(
        label_counts: np.ndarray, available_counts: np.ndarray, budget: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the number of pseudo-labels for each class, dividing `budget` so as to balance `label_counts`.

        A quota is limited by `available_counts`, and the excess is reallocated at random.
        """
        quotas = np.zeros_like(label_counts)
        for _ in range(budget):
            tie_breakers = rng.random(len(quotas))
            quotas[np.argmin(label_counts + quotas + tie_breakers)] += 1
        quotas = np.minimum(quotas, available_counts)
        for _ in range(min(budget, available_counts.sum()) - quotas.sum()):
            quotas[rng.choice(np.flatnonzero(quotas < available_counts))] += 1
        return np.asarray(quotas)


def _compute_kl_divergence(distribution: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return np.asarray((distribution * (np.log(distribution + 1e-10) - np.log(reference + 1e-10))).sum(axis=-1))
