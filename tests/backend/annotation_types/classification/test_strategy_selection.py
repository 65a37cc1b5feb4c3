"""The strategies that the learning options select."""

from typing import get_args

from backend.annotation_types.classification.strategy_selection import (
    create_pseudo_label_selector,
    select_round_strategy,
)
from backend.domain.options import Options, QueryName
from strategies.queries.registry import QUERY_STRATEGIES
from strategies.self_training.selectors import Hast, Ust


def test_create_pseudo_label_selector_uses_extra_params():
    options = Options(model="bert")
    hast_options = options.apply_extra_params('{"self-training": "hast", "hast_k": 0, "hast_class_weights": false}')
    assert (hast_options.model, create_pseudo_label_selector(hast_options)) == ("bert", Hast(0, 0.1, False))
    assert create_pseudo_label_selector(options.apply_extra_params('{"self_training": "ust"}')) == Ust()


def test_select_round_strategy_reaches_every_query_strategy_by_name():
    selected_strategies = {select_round_strategy(Options(query=name)).query for name in get_args(QueryName)}
    assert selected_strategies == set(QUERY_STRATEGIES.values())
