"""The learning options, and their overrides in an ML backend's extra parameters."""

import pytest

from backend.domain.errors import UserError
from backend.domain.options import Options


def test_apply_extra_params_overrides_only_named_options():
    options = Options(model="bert").apply_extra_params('{"self-training": "hast", "hast_k": 0, "encoder": "org/name"}')
    assert options == Options(model="bert", self_training="hast", hast_k=0, encoder="org/name")


@pytest.mark.parametrize("extra_params", [None, "", " ", "null", "{}"])
def test_apply_extra_params_keeps_options_if_empty(extra_params):
    options = Options(model="bert", encoder="/models/encoder")
    assert options.apply_extra_params(extra_params) == options


@pytest.mark.parametrize(
    "extra_params",
    ["{", "[]", "[" * 100_000, '{"query": "best"}', '{"unknown": 1}', '{"encoder": "/etc"}', '{"encoder": "../x"}'],
    ids=lambda value: value[:20],
)
def test_apply_extra_params_rejects_invalid_value(extra_params):
    with pytest.raises(UserError, match="extra parameters"):
        Options().apply_extra_params(extra_params)


def test_apply_extra_params_rejects_local_directory_that_resembles_hub_name(tmp_path, monkeypatch):
    (tmp_path / "org/name").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="must be a Hugging Face name"):
        Options().apply_extra_params('{"encoder": "org/name"}')


@pytest.mark.parametrize(
    ("options", "modality", "expected_message"),
    [
        (Options(self_training="fixmatch"), "text", "is for image data"),
        (Options(model="setfit"), "image", "is for text data"),
        (Options(model="linear", self_training="fixmatch"), "image", "trains a network"),
    ],
)
def test_validate_modality_rejects_inapplicable_method(options, modality, expected_message):
    with pytest.raises(UserError, match=expected_message):
        options.validate_modality(modality)


def test_get_fine_tuning_options_resets_serving_options():
    assert Options(model="bert", query="margin", check_share=0.5).get_fine_tuning_options() == Options(model="bert")
