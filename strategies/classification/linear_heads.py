"""Linear classifiers on one feature set. Their scores rank the classes, but are not calibrated."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, log_softmax, softmax

from strategies.classification.targets import ClassTargets, MultiLabelTargets
from strategies.feature_pool import FeatureSet

# All constants in this module were set during development, on the benchmark data sets (docs/benchmarks.md).

# The L2 penalty of ridge regression.
RIDGE_PENALTY = 1.0
MULTI_LABEL_RIDGE_PENALTY = 2.5
# The maximum sample weight of a class name, where a label has weight 1.
MAX_CLASS_NAME_WEIGHT = 3.0
# The factor from standardized scores to logits when class names are tested against the labels.
CLASS_NAME_LOGIT_SCALE = 0.5
# The maximum class-balancing weight of one label in that test.
MAX_BALANCING_WEIGHT = 3
# The number of expectation-maximization (EM) iterations of the mixture.
EM_ITERATION_COUNT = 3
# The weight of the pool's estimate of a class mean, where the estimate from the labels has weight 1.
POOL_MEAN_WEIGHT = 2.0
# Added to the diagonal of the within-class covariance, as fractions of the mean within-class and total variance.
WITHIN_CLASS_SHRINKAGE = 0.5
TOTAL_VARIANCE_SHRINKAGE = 1e-3
# The inverse temperatures of the initial head and of the discriminant that each EM iteration fits.
INITIAL_LOGIT_SCALE = 4
DISCRIMINANT_LOGIT_SCALE = 1.5
# The exponent of the prior of a class whose total sample weight is below 1.
CLASS_PRIOR_EXPONENT = 4


@dataclass(frozen=True)
class LinearHead:
    """An affine map from features to class scores."""

    weights: np.ndarray
    """Shape (dimensions, classes)."""
    bias: np.ndarray
    """Shape (classes,)."""

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self.weights + self.bias)

    def __add__(self, other: "LinearHead") -> "LinearHead":
        return LinearHead(self.weights + other.weights, self.bias + other.bias)

    def __mul__(self, factor: float) -> "LinearHead":
        return LinearHead(self.weights * np.float32(factor), self.bias * np.float32(factor))

    def compute_score_deviation(self, feature_set: FeatureSet) -> float:
        """Return the standard deviation over the pool of the scores, after centring them across classes."""
        class_variances = _compute_score_variances(self.weights - self.weights.mean(axis=1, keepdims=True), feature_set)
        return float(np.sqrt(np.mean(class_variances).clip(0)))

    def standardize_scores(self, feature_set: FeatureSet) -> "LinearHead":
        """Return this head scaled to a score deviation of 1, which makes the weights of different heads comparable."""
        deviation = self.compute_score_deviation(feature_set)
        return self * (1 / deviation if deviation > 1e-6 else 0)

    def standardize_scores_per_class(self, feature_set: FeatureSet) -> "LinearHead":
        """Return this head with zero mean and unit variance for the score of each class, for multi-label targets."""
        deviations = np.sqrt(_compute_score_variances(self.weights, feature_set).clip(1e-8))
        return LinearHead(self.weights / deviations, np.zeros_like(self.bias))


def compute_class_name_weight(feature_set: FeatureSet, targets: ClassTargets) -> float:
    """Return the sample weight of a class name: `MAX_CLASS_NAME_WEIGHT` times the probability that names are useful.

    That probability has a prior of 0.5. It is updated with the likelihood ratio, on `targets`, of classification by
    the nearest name against a uniform guess. Labels are class-balanced, so that a majority class does not dominate.
    """
    if feature_set.class_name_features is None:
        return 0.0
    zero_bias = np.zeros(targets.class_count, np.float32)
    class_name_head = LinearHead(feature_set.class_name_features.T, zero_bias).standardize_scores(feature_set)
    logits = CLASS_NAME_LOGIT_SCALE * class_name_head(feature_set.features[targets.rows])
    log_likelihoods = log_softmax(logits, axis=1)[np.arange(len(targets)), targets.classes]
    log_likelihood_ratios = log_likelihoods + np.log(targets.class_count)
    mean_class_size = len(targets) / max(1, int(np.count_nonzero(targets.class_counts)))
    balancing_weights = mean_class_size / targets.class_counts[targets.classes].clip(1)
    log_odds = log_likelihood_ratios @ balancing_weights.clip(max=MAX_BALANCING_WEIGHT)
    return float(MAX_CLASS_NAME_WEIGHT * expit(log_odds))


def fit_ridge_head(
    feature_set: FeatureSet, targets: ClassTargets, class_name_weight: float, sample_weights: np.ndarray | None = None
) -> LinearHead:
    """Fit weighted ridge regression to `targets.multi_hot`, with each class name as a sample of `class_name_weight`.

    The model has an intercept, without which it collapses to one class on an imbalanced pool.
    """
    inputs, outputs = feature_set.features[targets.rows], targets.multi_hot
    if sample_weights is None:
        sample_weights = np.ones(len(targets))
    if feature_set.class_name_features is not None:
        inputs = np.vstack([inputs, feature_set.class_name_features])
        outputs = np.vstack([outputs, np.eye(targets.class_count, dtype=np.float32)])
        sample_weights = np.concatenate([sample_weights, np.full(targets.class_count, class_name_weight)])

    normalized_weights = (sample_weights / max(sample_weights.sum(), 1e-9)).astype(np.float32)
    input_mean, output_mean = normalized_weights @ inputs, normalized_weights @ outputs
    row_scales = np.sqrt(sample_weights).astype(np.float32)[:, None]
    design, response = (inputs - input_mean) * row_scales, (outputs - output_mean) * row_scales

    penalty = MULTI_LABEL_RIDGE_PENALTY if isinstance(targets, MultiLabelTargets) else RIDGE_PENALTY
    sample_count, dimension_count = design.shape
    if sample_count < dimension_count:
        # The dual form has the smaller linear system.
        weights = design.T @ _solve_regularized_system(design @ design.T, penalty, response)
    else:
        weights = _solve_regularized_system(design.T @ design, penalty, design.T @ response)
    return LinearHead(weights, output_mean - input_mean @ weights)


def fit_mixture_head(
    feature_set: FeatureSet, targets: ClassTargets, class_name_weight: float, initial_head: LinearHead
) -> LinearHead:
    """Self-train a head by expectation-maximization of a Gaussian mixture with a shared covariance.

    Each iteration computes the class responsibilities of every pool item, moves each class mean towards the
    responsibility-weighted mean of the pool, and refits a linear discriminant. The labels and class names keep a fixed
    fraction of each mean, which prevents a class from drifting to the largest cluster.
    `initial_head` must be standardized.
    """
    features = feature_set.features
    class_weights = targets.class_counts.astype(np.float32)
    class_sums = targets.multi_hot.T @ features[targets.rows]
    if feature_set.class_name_features is not None:
        class_weights = class_weights + np.float32(class_name_weight)
        class_sums = class_sums + np.float32(class_name_weight) * feature_set.class_name_features
    labelled_means = class_sums / class_weights[:, None].clip(1e-6)
    # A class with neither a label nor an informative name has no valid mean, so it must not be assigned a cluster.
    log_priors = np.log(np.minimum(class_weights, 1).clip(1e-6)) * CLASS_PRIOR_EXPONENT

    head = initial_head * INITIAL_LOGIT_SCALE
    for _ in range(EM_ITERATION_COUNT):
        responsibilities = softmax(head(features) + log_priors, axis=1)
        responsibilities[targets.rows] = targets.multi_hot
        class_sizes = responsibilities.sum(axis=0)[:, None]
        pool_means = responsibilities.T @ features / (class_sizes + np.float32(1e-3))
        class_means = (labelled_means + np.float32(POOL_MEAN_WEIGHT) * pool_means) / np.float32(1 + POOL_MEAN_WEIGHT)
        between_covariance = pool_means.T @ (pool_means * class_sizes / np.float32(len(features)))
        head = _fit_discriminant(class_means, feature_set.covariance, between_covariance) * DISCRIMINANT_LOGIT_SCALE
    return head


def _fit_discriminant(
    class_means: np.ndarray, total_covariance: np.ndarray, between_covariance: np.ndarray
) -> LinearHead:
    """Return the head w_c = (S + k I)^-1 m_c, b_c = -m_c . w_c / 2, for within-class covariance S and shrinkage k."""
    within_covariance = total_covariance - between_covariance
    dimension_count = len(within_covariance)
    shrinkage = (
        WITHIN_CLASS_SHRINKAGE * np.trace(within_covariance) / dimension_count
        + TOTAL_VARIANCE_SHRINKAGE * np.trace(total_covariance) / dimension_count
        + 1e-9
    )
    weights = _solve_regularized_system(within_covariance, shrinkage, class_means.T)
    return LinearHead(weights, -0.5 * np.sum(class_means.T * weights, axis=0))


def _compute_score_variances(weights: np.ndarray, feature_set: FeatureSet) -> np.ndarray:
    return np.asarray(np.sum(weights * (feature_set.covariance @ weights), axis=0))


def _solve_regularized_system(matrix: np.ndarray, penalty: float, right_hand_side: np.ndarray) -> np.ndarray:
    """Return (matrix + penalty I)^-1 right_hand_side, for a positive semi-definite `matrix`."""
    if not len(matrix):
        return right_hand_side
    regularized_matrix = matrix + np.float32(penalty) * np.eye(len(matrix), dtype=np.float32)
    factorization = cho_factor(regularized_matrix, check_finite=False)
    return np.asarray(cho_solve(factorization, right_hand_side, check_finite=False))
