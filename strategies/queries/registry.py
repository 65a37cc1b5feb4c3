"""The query strategies, keyed by the values of the `--query` option."""

from strategies.queries.diversity import select_by_coverage, select_representatives
from strategies.queries.herding import select_by_herding
from strategies.queries.query_input import QueryStrategy
from strategies.queries.sampling import select_class_balanced, select_random
from strategies.queries.uncertainty import select_by_entropy, select_by_least_confidence, select_by_margin

QUERY_STRATEGIES: dict[str, QueryStrategy] = {
    "herding": select_by_herding,
    "breaking-ties": select_by_margin,
    "margin": select_by_margin,
    "entropy": select_by_entropy,
    "least-confidence": select_by_least_confidence,
    "random": select_random,
    "representative": select_representatives,
    "coverage": select_by_coverage,
    "balanced": select_class_balanced,
}
