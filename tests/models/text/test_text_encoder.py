import numpy as np
import pytest

from models.text import trainable_encoder
from models.text.encoder import compute_token_limit, group_by_length, load_text_encoder, truncate_middle
from models.text.trainable_encoder import TrainableEncoder


def compute_relative_error(actual, expected):
    """Return the largest distance between corresponding rows, relative to the spread of the `expected` rows."""
    return np.linalg.norm(actual - expected, axis=1).max() / np.linalg.norm(expected.std(axis=0))


@pytest.mark.parametrize(
    ("lengths", "expected_limit"),
    [([64], 64), ([65], 128), ([10] * 95 + [300] * 5, 16), ([10] * 94 + [300] * 6, 512), ([2000], 512)],
)
def test_compute_token_limit_returns_power_of_two_covering_95_percent(lengths, expected_limit):
    assert compute_token_limit([(0,) * length for length in lengths]) == expected_limit


def test_truncate_middle_keeps_start_and_end():
    assert truncate_middle(tuple(range(10)), 5) == (0, 1, 7, 8, 9)
    assert truncate_middle((1, 2), 5) == (1, 2)


def test_group_by_length_includes_every_sequence_within_token_limit():
    assert list(group_by_length([(0,) * length for length in (2, 30, 5, 4, 2)], 10)) == [[1], [2, 3], [0, 4]]


def test_load_text_encoder_reloads_only_for_new_fingerprint(text_encoder_directory):
    first, repeated, changed = (load_text_encoder(str(text_encoder_directory), None, value) for value in "aab")
    assert first is repeated and first is not changed


def test_embed_accepts_empty_unknown_and_long_texts(base_encoder):
    for embeddings in base_encoder.embed(["", "☃", "cat " * 500]):
        assert embeddings.shape == (3, 32)
        assert np.isfinite(embeddings).all()


def test_embed_is_independent_of_batch(base_encoder, texts):
    single_results = [base_encoder.embed([text]) for text in texts[:8]]
    for index, batched in enumerate(base_encoder.embed([*texts[:8], "dog " * 40])):
        assert compute_relative_error(batched[:8], np.vstack([result[index] for result in single_results])) < 0.05


def test_embed_approximates_float32_model(base_encoder, texts):
    sentence_embeddings, intermediate_embeddings = base_encoder.embed(texts)
    assert compute_relative_error(sentence_embeddings, base_encoder.model.encode(texts)) < 0.1
    assert compute_relative_error(intermediate_embeddings, sentence_embeddings) > 0.3


@pytest.mark.parametrize(("layer_count", "has_frozen_layers"), [(1, True), (3, True), (4, False), (None, False)])
def test_trainable_encoder_matches_base_encoder(base_encoder, texts, layer_count, has_frozen_layers):
    encoder, sequences = TrainableEncoder(base_encoder, layer_count), base_encoder.tokenize(texts)
    expected = base_encoder.model.encode(texts)
    encoder.model.eval()
    assert encoder.has_frozen_layers == has_frozen_layers
    assert compute_relative_error(encoder.embed(sequences), expected) < 0.1
    assert compute_relative_error(encoder(sequences).numpy(force=True), expected) < 0.1


def test_copy_weights_returns_only_trainable_layers(base_encoder):
    names = TrainableEncoder(base_encoder, 1).copy_weights()
    assert {name.split("layer.")[1][0] for name in names if "pooler" not in name} == {"0"}


def test_cache_eviction_does_not_change_embeddings(base_encoder, texts, monkeypatch):
    sequences = base_encoder.tokenize(texts)
    expected = TrainableEncoder(base_encoder, 1).embed(sequences)
    monkeypatch.setattr(trainable_encoder, "MAX_CACHE_BYTES", 1000)
    encoder = TrainableEncoder(base_encoder, 1)
    for rows in slice(0, 30), slice(20, 60), slice(0, 60):
        assert compute_relative_error(encoder.embed(sequences[rows]), expected[rows]) < 0.05


def test_embed_applies_dropout_only_on_request(base_encoder, texts):
    encoder, sequences = TrainableEncoder(base_encoder, None), base_encoder.tokenize(texts[:4])
    encoder.model.train()
    assert np.array_equal(encoder.embed(sequences), encoder.embed(sequences))
    assert not np.allclose(encoder.embed(sequences, use_dropout=True), encoder.embed(sequences, use_dropout=True))


def test_load_weights_rejects_other_layers(base_encoder):
    with pytest.raises(ValueError, match="other layers"):
        TrainableEncoder(base_encoder, 1).load_weights(TrainableEncoder(base_encoder, 2).copy_weights())
