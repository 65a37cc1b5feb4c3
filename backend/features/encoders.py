"""The selection of the frozen encoders for a pool."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from backend.domain.contents import Content, Modality
from backend.domain.encoders import PIXEL_ENCODER, EncoderSpec, ImageInputSize
from backend.domain.keys import hash_content
from backend.domain.options import Options

ENGLISH_ENCODER = "intfloat/e5-small-v2"
SHORT_TEXT_ENCODER = "sentence-transformers/all-mpnet-base-v2"
LONG_TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PAPER_SETFIT_ENCODER = "sentence-transformers/paraphrase-mpnet-base-v2"
PAPER_BERT_ENCODER = "google-bert/bert-base-uncased"
IMAGE_ENCODER = "facebook/dinov2-small"
DEFAULT_ENCODER_NAMES: dict[Modality, tuple[str, ...]] = {
    "text": (ENGLISH_ENCODER, SHORT_TEXT_ENCODER, LONG_TEXT_ENCODER, MULTILINGUAL_ENCODER),
    "image": (IMAGE_ENCODER,),
}

# The resolution at which DINOv2 was trained. docs/speed.md gives the accuracy that smaller sizes lose.
IMAGE_INPUT_SIZE = ImageInputSize(side=224, thumbnail_side=224)
# A design choice: up to this side, resizing an image to LeNet's 32 pixels loses little.
MAX_LENET_SIDE = 48
# A design choice: the number of tasks from which a pool's language and text length are estimated.
SELECTION_SAMPLE_SIZE = 300
# Up to this mean length in characters, the larger encoder costs no more than the smaller one does for a page.
MAX_SHORT_TEXT_LENGTH = 100
# Set during development, to lie above the language identifier's error rate on short English texts.
MAX_NON_ENGLISH_FRACTION = 0.15
MIN_LANGUAGE_PROBABILITY = 0.3
LANGUAGE_SAMPLE_LENGTH = 500
# "zxx" is ISO 639's code for no linguistic content.
ENGLISH_LANGUAGE_CODES = ("en", "zxx")


def select_encoders(
    modality: Modality, load_sample: Callable[[], Iterable[Content]], options: Options
) -> tuple[EncoderSpec, ...]:
    """Return the frozen encoders for a pool, of which the first is the one to fine-tune.

    `load_sample` returns some of the pool's contents. It is called only if the choice depends on them.
    """
    if modality == "image":
        return create_encoder_spec("image", options.encoder or IMAGE_ENCODER), PIXEL_ENCODER
    return tuple(create_encoder_spec("text", name) for name in _select_text_encoder_names(load_sample, options))


def create_encoder_spec(modality: Modality, name: str) -> EncoderSpec:
    """Return the spec of the pretrained encoder `name`."""
    cache_name = name + compute_weights_fingerprint(name)
    if modality == "text":
        return EncoderSpec(kind="text", name=name, cache_name=cache_name)
    return EncoderSpec(
        kind="image", name=name, cache_name=f"{cache_name}+{IMAGE_INPUT_SIZE.side}", input_size=IMAGE_INPUT_SIZE
    )


def compute_weights_fingerprint(encoder_name: str | None) -> str:
    """Return a string that changes when the weights in a local directory do. It is empty for a Hugging Face name."""
    if not encoder_name or not Path(encoder_name).is_dir():
        return ""
    file_stats = [file.stat() for file in sorted(Path(encoder_name).rglob("*.safetensors"))]
    description = ", ".join(f"({stat.st_size}, {stat.st_mtime_ns})" for stat in file_stats)
    return f"@{hash_content(f'[{description}]'):x}" if file_stats else ""


def should_use_lenet(options: Options, image_area: int) -> bool:
    """Return whether images of `image_area` pixels are fine-tuned with LeNet, and not the pretrained backbone."""
    if options.model == "auto":
        return options.preset == "paper" or image_area <= MAX_LENET_SIDE**2
    return options.model == "lenet"


def _select_text_encoder_names(load_sample: Callable[[], Iterable[Content]], options: Options) -> tuple[str, ...]:
    if options.encoder:
        return (options.encoder,)
    if options.preset == "paper":
        return (PAPER_BERT_ENCODER if options.model == "bert" else PAPER_SETFIT_ENCODER,)
    texts = [str(text) for text in load_sample()]
    if _compute_non_english_fraction(texts) > MAX_NON_ENGLISH_FRACTION:
        return (MULTILINGUAL_ENCODER,)
    is_short = sum(map(len, texts)) <= MAX_SHORT_TEXT_LENGTH * len(texts)
    return ENGLISH_ENCODER, SHORT_TEXT_ENCODER if is_short else LONG_TEXT_ENCODER


def _compute_non_english_fraction(texts: Sequence[str]) -> float:
    languages = [_load_language_identifier().classify(text[:LANGUAGE_SAMPLE_LENGTH]) for text in texts]
    non_english_count = sum(
        code not in ENGLISH_LANGUAGE_CODES and probability > MIN_LANGUAGE_PROBABILITY for code, probability in languages
    )
    return non_english_count / max(1, len(texts))


@cache
def _load_language_identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
