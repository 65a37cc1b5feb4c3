"""The selection of frozen encoders for a pool."""

import pytest

from backend.domain.options import Options
from backend.features.encoders import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, select_encoders
from tests.live.sample_data import LABEL_BY_TEXT

ENGLISH_TEXTS = list(LABEL_BY_TEXT)
# Model-written.
NON_ENGLISH_TEXTS = [
    "Mein Paket ist nach zwei Wochen immer noch nicht angekommen.",
    "On m'a facturé deux fois la même commande.",
    "No puedo iniciar sesión en mi cuenta desde ayer.",
    "注文した商品がまだ届いていません。",
]


def select_encoder_names(texts):
    return [encoder.name for encoder in select_encoders("text", lambda: texts, Options())]


@pytest.mark.parametrize("text", NON_ENGLISH_TEXTS)
def test_select_encoders_uses_multilingual_encoder_for_non_english_pool(text):
    assert select_encoder_names([text] * 3 + ENGLISH_TEXTS[:7]) == [MULTILINGUAL_ENCODER]


def test_select_encoders_keeps_english_encoder_with_few_non_english_texts():
    assert select_encoder_names(ENGLISH_TEXTS + NON_ENGLISH_TEXTS)[0] == ENGLISH_ENCODER


def test_select_encoders_changes_output_names_when_local_weights_change(tmp_path):
    def get_output_names(weights):
        (tmp_path / "model.safetensors").write_bytes(weights)
        return select_encoders("text", list, Options(encoder=str(tmp_path)))[0].output_names

    assert get_output_names(b"1") != get_output_names(b"22")
