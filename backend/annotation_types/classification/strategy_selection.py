"""The query strategy and the self-training method that the learning options select."""

from backend.domain.options import Options
from strategies.classification.ensemble_training import SelfTrainingMethod
from strategies.classification.round import RoundStrategy
from strategies.queries.registry import QUERY_STRATEGIES
from strategies.self_training.pseudo_labels import PseudoLabelSelector
from strategies.self_training.selectors import AcTune, Hast, Nest, Ust, Verips


def select_round_strategy(options: Options) -> RoundStrategy:
    """Return the strategy of head training. It uses a named self-training method only if fine-tuning is disabled."""
    self_training: SelfTrainingMethod = "mixture"
    if options.self_training == "none":
        self_training = "none"
    elif not options.is_fine_tuning_enabled and options.self_training != "auto":
        self_training = create_pseudo_label_selector(options) or "none"
    default_query = "breaking-ties" if options.preset == "paper" else "herding"
    return RoundStrategy(QUERY_STRATEGIES[default_query if options.query == "auto" else options.query], self_training)


def create_pseudo_label_selector(options: Options) -> PseudoLabelSelector | None:
    """Return the selector of pseudo-labels for texts, or None if `options.self_training` names none."""
    hast = Hast(options.hast_k, options.hast_beta, options.hast_class_weights)
    selectors: dict[str, PseudoLabelSelector] = {
        "auto": hast, "hast": hast, "nest": Nest(), "verips": Verips(), "actune": AcTune(), "ust": Ust(),
    }  # fmt: skip
    return selectors.get(options.self_training)
