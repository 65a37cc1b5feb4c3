"""Uncertainty herding, the default query strategy."""

import numpy as np

from strategies.classification.targets import ClassTargets, MultiLabelTargets
from strategies.evaluation.metrics import compute_margin
from strategies.projections import normalize_rows
from strategies.queries.query_input import QueryInput

# Design choices that limit the size of the kernel matrix: selectable rows, and rows on which coverage is measured.
CANDIDATE_SAMPLE_SIZE = 600
REFERENCE_SAMPLE_SIZE = 2000

# The remaining constants were set during development, on the benchmark data sets (docs/benchmarks.md).

# The width s of the Gaussian kernel.
KERNEL_WIDTH = 0.6
MULTI_LABEL_KERNEL_WIDTH = 0.45
# The exponents of the two factors of an item's utility, and the lower limit of its uncertainty.
UNCERTAINTY_EXPONENT = 2.0
RARITY_EXPONENT = 1.0
MIN_UNCERTAINTY = 1e-3
# The search for unseen classes starts at this many labels per class, but not before `SEARCH_START_MIN_LABEL_COUNT`.
SEARCH_START_LABELS_PER_CLASS = 5
SEARCH_START_MIN_LABEL_COUNT = 10
# The number of labels after which that search ends.
SEARCH_LABEL_BUDGET = 80


def select_by_herding(query_input: QueryInput, query_size: int, rng: np.random.Generator) -> np.ndarray:
    """Select by uncertainty herding (Bae et al., arXiv 2412.20644), which covers uncertain items far from all labels.

    Let k(i, j) = exp(-|z_i - z_j|^2 / s^2) on normalized features, and let the coverage c_i be the largest k between
    i and a labelled or selected item. Each step selects the j that maximizes sum_i u_i max(0, k(i, j) - c_i),
    where u_i is the utility from `_compute_utilities`.
    """
    features, targets = query_input.features, query_input.targets
    reference_rows, candidate_rows, reference_weights = sample_herding_rows(query_input, query_size, rng)
    reference_features = normalize_rows(features[reference_rows])
    kernel_width = MULTI_LABEL_KERNEL_WIDTH if isinstance(targets, MultiLabelTargets) else KERNEL_WIDTH

    label_similarities = normalize_rows(features[targets.rows]) @ reference_features.T
    coverage = _apply_kernel(label_similarities.max(axis=0, initial=-np.inf), kernel_width)
    kernel_matrix = _apply_kernel(normalize_rows(features[candidate_rows]) @ reference_features.T, kernel_width)
    gains = np.maximum(kernel_matrix - coverage, 0) @ reference_weights
    selected_indices: list[int] = []
    while len(selected_indices) < min(query_size, len(candidate_rows)):
        # Lazy greedy evaluation: gains never increase, so a gain that is still the largest once updated is optimal.
        best_index = int(gains.argmax())
        gains[best_index] = np.maximum(kernel_matrix[best_index] - coverage, 0) @ reference_weights
        if gains.argmax() == best_index:
            selected_indices.append(best_index)
            coverage = np.maximum(coverage, kernel_matrix[best_index])
            gains[best_index] = -1
    return _interleave_unseen_class_candidates(query_input, candidate_rows[selected_indices])


def sample_herding_rows(
    query_input: QueryInput, query_size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the reference rows to cover, the candidate rows to select from, and the weights of the reference rows.

    Priority sampling (Duffield et al. 2007) makes a weighted sum over the reference rows an unbiased estimate of the
    utility-weighted sum over all candidates.
    """
    rows = query_input.candidates
    utilities = _compute_utilities(query_input.probabilities[rows], query_input.targets)
    priorities = utilities / (1 - rng.random(len(rows)))
    order = np.argsort(-priorities)
    reference_indices = order[:REFERENCE_SAMPLE_SIZE]
    candidate_indices = np.sort(order[: max(CANDIDATE_SAMPLE_SIZE, query_size)])
    priority_threshold = priorities[order[REFERENCE_SAMPLE_SIZE]] if len(order) > REFERENCE_SAMPLE_SIZE else 0
    reference_weights = utilities[reference_indices].clip(priority_threshold).astype(np.float32)
    return rows[reference_indices], rows[candidate_indices], reference_weights


def _apply_kernel(cosine_similarities: np.ndarray, kernel_width: float) -> np.ndarray:
    return np.asarray(np.exp((cosine_similarities - 1) * np.float32(2 / kernel_width**2)))


def _compute_utilities(probabilities: np.ndarray, targets: ClassTargets) -> np.ndarray:
    """Return the utility of covering each item.

    For single-label targets it is a power of (1 - margin), times the expected rarity of the item's class among the
    labels. For multi-label targets it is the square root of the summed variances of the classes.
    """
    if isinstance(targets, MultiLabelTargets):
        total_variance = (probabilities * (1 - probabilities)).sum(axis=1)
        return np.asarray(total_variance.clip(MIN_UNCERTAINTY) ** 0.5)
    uncertainty = (1 - compute_margin(probabilities)).clip(MIN_UNCERTAINTY)
    rarity = probabilities @ (1 / (targets.class_counts + 1.0))
    return np.asarray(uncertainty**UNCERTAINTY_EXPONENT * rarity**RARITY_EXPONENT)


def _interleave_unseen_class_candidates(query_input: QueryInput, ranking: np.ndarray) -> np.ndarray:
    """Return `ranking` interleaved with the candidates nearest to the names of the classes that have no label.

    The model has no training signal for such a class, so its uncertainty does not find it. The name may be
    uninformative or the class absent, so the search ends after `SEARCH_LABEL_BUDGET` labels.
    """
    targets, candidates = query_input.targets, query_input.candidates
    unseen_classes = np.flatnonzero(targets.class_counts == 0)
    search_start = max(SEARCH_START_MIN_LABEL_COUNT, SEARCH_START_LABELS_PER_CLASS * targets.class_count)
    is_search_active = search_start <= len(targets) < search_start + SEARCH_LABEL_BUDGET
    if query_input.class_name_features is None or not len(unseen_classes) or not is_search_active:
        return ranking

    # The first class and the first list both alternate with the label count, because often only the top of a ranking
    # is labelled before the next round.
    name_features = query_input.class_name_features[np.roll(unseen_classes, len(targets) // 2)]
    similarities = normalize_rows(query_input.features[candidates]) @ normalize_rows(name_features).T
    nearest_rows = candidates[np.argsort(-similarities, axis=0, kind="stable").ravel()[: len(ranking)]]
    columns = [ranking, nearest_rows] if len(targets) % 2 else [nearest_rows, ranking]
    distinct_rows = list(dict.fromkeys(np.column_stack(columns).ravel().tolist()))
    return np.array(distinct_rows[: len(ranking)], int)
