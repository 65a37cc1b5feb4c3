"""Small, randomly initialised encoders, and a way to force the numeric precision."""

# `models` disables telemetry, so it is imported before the libraries that read those settings.
import models  # noqa: F401

# isort: split
import numpy as np
import pytest
import torch
import transformers

from models.text.encoder import TextEncoder

TOPIC_WORDS = [["cat", "dog", "horse", "sheep", "goat", "mouse"], ["red", "green", "blue", "pink", "grey", "brown"]]
TINY_VISION_TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 32}
IMAGE_ENCODER_CONFIGS = {
    "dinov2": {"patch_size": 14, **TINY_VISION_TRANSFORMER},
    "vit": {"patch_size": 16, "intermediate_size": 16, **TINY_VISION_TRANSFORMER},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
}


def save_text_encoder(directory, max_token_count):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *TOPIC_WORDS[0], *TOPIC_WORDS[1]]
    vocabulary = {word: index for index, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=max_token_count).save_pretrained(directory)
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=32,
        num_hidden_layers=4,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=max_token_count,
        # At the default of 0.02, layers this narrow barely change their input, and a test would not detect a lost one.
        initializer_range=0.1,
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def text_encoder_directory(tmp_path_factory):
    """A BERT with four narrow layers and a limit of 64 tokens."""
    return save_text_encoder(tmp_path_factory.mktemp("tiny-bert"), 64)


@pytest.fixture(scope="session")
def long_text_encoder_directory(tmp_path_factory):
    """The same architecture with a limit of 128 tokens."""
    return save_text_encoder(tmp_path_factory.mktemp("tiny-long-bert"), 128)


@pytest.fixture(scope="session")
def base_encoder(text_encoder_directory):
    return TextEncoder(str(text_encoder_directory), None)


@pytest.fixture(scope="session")
def texts():
    """Text i is about topic i % 2."""
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(TOPIC_WORDS[index % 2], rng.integers(4, 10))) for index in range(60)]


@pytest.fixture(scope="session")
def image_encoder_directories(tmp_path_factory):
    """The directory of a 16-dimensional encoder for each architecture in `IMAGE_ENCODER_CONFIGS`."""
    directories = {}
    for architecture, settings in IMAGE_ENCODER_CONFIGS.items():
        directory = directories[architecture] = tmp_path_factory.mktemp(architecture)
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(architecture, **settings)
        transformers.AutoModel.from_config(config).save_pretrained(directory)
        normalization = '{"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.2, 0.2]}'
        (directory / "preprocessor_config.json").write_text(normalization)
    return directories


@pytest.fixture(scope="session")
def image_encoder_name(image_encoder_directories):
    return str(image_encoder_directories["dinov2"])


@pytest.fixture
def force_cpu(monkeypatch):
    """Makes `select_device` return the CPU on a machine with an accelerator."""
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)


@pytest.fixture
def force_precision(monkeypatch, force_cpu):
    """A function that sets the training and inference precisions, on the CPU, whatever instructions it has."""

    def set_precisions(training, inference):
        monkeypatch.setattr("models.device.select_training_precision", lambda device: training)
        for module in ("models.device", "models.vision.backbone_initialization"):
            monkeypatch.setattr(f"{module}.select_inference_precision", lambda device: inference)

    return set_precisions
