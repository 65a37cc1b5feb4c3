"""Embedding, compared with sentence-transformers' `encode` and the transformers image pipeline at their defaults."""

import io
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from backend.dataset_io import read_examples
from backend.domain.contents import Content
from backend.domain.encoders import EncoderSpec
from backend.features.embedding_store import truncate_contents
from backend.features.encoders import (
    ENGLISH_ENCODER,
    IMAGE_ENCODER,
    LONG_TEXT_ENCODER,
    SHORT_TEXT_ENCODER,
    create_encoder_spec,
)
from backend.jobs.executor import InProcessExecutor
from backend.jobs.messages import EmbeddingRequest, EmbeddingResult
from backend.task_sync.media_decoding import decode_task_image
from benchmarks.harness import Cases, Result
from benchmarks.speed.timing import compare_with_peer

# The conditions that docs/speed.md reports: the number of texts from each data set, and such a pool's default encoders.
TEXT_POOLS = {
    "short": ({"banking77": 256}, (ENGLISH_ENCODER, SHORT_TEXT_ENCODER)),
    "long": ({"imdb": 64}, (ENGLISH_ENCODER, LONG_TEXT_ENCODER)),
    "mixed": ({"trec": 64, "ag_news": 48, "imdb": 16}, (ENGLISH_ENCODER, LONG_TEXT_ENCODER)),
}
PHOTOGRAPH_COUNT = 32
# E5's model card requires this prefix. labelloop adds it by itself.
E5_PREFIX = "query: "
# An untimed call with this many inputs loads the model.
WARM_UP_COUNT = 2


def embed_contents(encoder: EncoderSpec, contents: Iterable[Content]) -> EmbeddingResult:
    request = EmbeddingRequest(encoders=(encoder,), contents=truncate_contents(contents))
    return InProcessExecutor().execute(request, EmbeddingResult)


def measure_texts(data_directory: Path, text_counts: Mapping[str, int], encoder_name: str) -> Result:
    from sentence_transformers import SentenceTransformer

    rng, texts = np.random.default_rng(0), []
    for dataset_name, text_count in text_counts.items():
        test_texts = read_examples(data_directory / dataset_name / "test.jsonl.gz").items
        texts += [test_texts[row] for row in rng.choice(len(test_texts), text_count, replace=False)]
    peer_texts = [E5_PREFIX + text for text in texts] if encoder_name == ENGLISH_ENCODER else texts
    encoder, peer = create_encoder_spec("text", encoder_name), SentenceTransformer(encoder_name)
    embed_contents(encoder, texts[:WARM_UP_COUNT])
    peer.encode(peer_texts[:WARM_UP_COUNT])
    comparison = compare_with_peer(lambda: embed_contents(encoder, texts), lambda: peer.encode(peer_texts))
    return comparison | {"input_count": len(texts)}


def measure_photographs(data_directory: Path) -> Result:
    """The times include JPEG decoding."""
    from transformers import pipeline

    with zipfile.ZipFile(data_directory / "flowers" / "test.zip") as archive:
        all_files = [archive.read(name) for name in archive.namelist() if name.endswith(".jpg")][:PHOTOGRAPH_COUNT]
    encoder = create_encoder_spec("image", IMAGE_ENCODER)
    peer = pipeline("image-feature-extraction", IMAGE_ENCODER, pool=True)

    def embed_files(jpeg_files: Sequence[bytes]) -> object:
        return embed_contents(encoder, map(decode_task_image, jpeg_files))

    def embed_files_with_peer(jpeg_files: Sequence[bytes]) -> object:
        return peer([Image.open(io.BytesIO(jpeg_file)) for jpeg_file in jpeg_files])

    embed_files(all_files[:WARM_UP_COUNT])
    embed_files_with_peer(all_files[:WARM_UP_COUNT])
    comparison = compare_with_peer(partial(embed_files, all_files), partial(embed_files_with_peer, all_files))
    return comparison | {"input_count": len(all_files)}


def create_cases(data_directory: Path) -> Cases:
    text_cases = {
        f"embed.{pool_name}.{name.partition('/')[2]}": partial(measure_texts, data_directory, text_counts, name)
        for pool_name, (text_counts, encoder_names) in TEXT_POOLS.items()
        for name in encoder_names
    }
    return text_cases | {"embed.photographs": partial(measure_photographs, data_directory)}
