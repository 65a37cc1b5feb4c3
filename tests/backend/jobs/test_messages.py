"""The serialization of job messages."""

from typing import get_args

import numpy as np
import pytest
from pydantic import BaseModel

from backend.domain.contents import MAX_TEXT_LENGTH
from backend.domain.encoders import PIXEL_ENCODER, EncoderSpec, ImageInputSize
from backend.domain.options import Options
from backend.domain.status import TrainingReport
from backend.features.embedding_store import truncate_contents
from backend.jobs import messages
from backend.jobs.messages import decode_message, encode_message
from backend.jobs.payload import Payload, read_payload, write_payload

RNG = np.random.default_rng(0)
MATRIX = RNG.standard_normal((3, 4)).astype(np.float32)
CLASS_MASK = np.array([[True, False], [True, True]])
# An RGB image, a greyscale image and a non-contiguous view.
IMAGES = [RNG.integers(256, size=shape, dtype=np.uint8) for shape in ((5, 7, 3), (4, 4))]
IMAGES.append(IMAGES[0][::2, ::-1])
TEXTS = ["", "注文 😀\x00\n", '{"tensor": "0"}']
TEXT_ENCODER = EncoderSpec(kind="text", name="org/name", cache_name="org/name", commit="abc", run_id="run")
IMAGE_ENCODER = EncoderSpec(
    kind="image", name="org/name", cache_name="org/name+224", input_size=ImageInputSize(side=224, thumbnail_side=112)
)
TRAINING_FIELDS = {
    "options": Options(model="bert", hast_k=3),
    "seed": 2**63 - 1,
    "target_rows": np.array([2, 0]),
    "class_mask": CLASS_MASK,
}
MESSAGES = [
    messages.EmbeddingRequest(encoders=(TEXT_ENCODER,), contents=TEXTS, attachment=b"\x00\xff"),
    messages.EmbeddingRequest(encoders=(IMAGE_ENCODER, PIXEL_ENCODER), contents=IMAGES),
    messages.EmbeddingResult(
        embeddings={"transposed": MATRIX.T, "half": MATRIX.astype(np.float16), "empty": MATRIX[:0]},
        commits={"org/name": "abc"},
        duration_seconds=0.25,
    ),
    messages.FineTuningRequest(
        encoder=TEXT_ENCODER,
        contents=TEXTS,
        teacher_features=(
            messages.TeacherFeatures(features=MATRIX, class_name_features=MATRIX[:2], prior_weight=1),
            messages.TeacherFeatures(features=-MATRIX, class_name_features=None, prior_weight=0.02),
        ),
        **TRAINING_FIELDS,
    ),
    messages.FineTuningResult(
        embeddings=MATRIX,
        report=TrainingReport(model="bert", self_training="hast", device="cpu", step_count=5, accepted_share=0.5),
        attachment=b"weights",
    ),
    messages.ReferenceTrainingRequest(
        encoder=IMAGE_ENCODER, contents=IMAGES, prediction_contents=IMAGES[::-1], **TRAINING_FIELDS
    ),
    messages.ReferenceTrainingResult(probabilities=np.array([[0.5, np.nan]]), embeddings=MATRIX),
    messages.ClassifierExportRequest(
        encoder=IMAGE_ENCODER,
        model="backbone",
        class_names=("a", "ü"),
        contents=IMAGES[:2],
        class_mask=CLASS_MASK,
        evaluation_contents=[],
        attachment=b"weights",
    ),
    messages.ClassifierExportResult(predicted_class_mask=CLASS_MASK, attachment=b"archive"),
    messages.JobFailure(error="Out of memory.", is_lost=True),
]


def assert_identical(actual, expected):
    """Compare two values recursively, including their types and the dtypes of arrays."""
    assert type(actual) is type(expected)
    match expected:
        case np.ndarray():
            np.testing.assert_array_equal(actual, expected, strict=True)
        case BaseModel() | dict():
            assert_identical(list(dict(actual).items()), list(dict(expected).items()))
        case list() | tuple():
            for actual_item, expected_item in zip(actual, expected, strict=True):
                assert_identical(actual_item, expected_item)
        case _:
            assert actual == expected


def write_and_read(message, directory):
    write_payload(str(directory), encode_message(message))
    return decode_message(read_payload(str(directory)))


def test_examples_cover_every_message_type():
    expected_types = {*get_args(messages.JobRequest.__value__), *get_args(messages.JobResult.__value__)}
    assert set(map(type, MESSAGES)) == expected_types | {messages.JobFailure}


@pytest.mark.parametrize("message", MESSAGES, ids=lambda message: message.kind)
def test_decode_message_inverts_encode_message_in_memory_and_on_disk(message, tmp_path):
    assert_identical(decode_message(encode_message(message)), message)
    assert_identical(write_and_read(message, tmp_path), message)


def test_truncate_contents_makes_lone_surrogate_serializable(tmp_path):
    contents = truncate_contents(["a\ud800b", f"start{'x' * 2 * MAX_TEXT_LENGTH}\udfff"])
    request = messages.EmbeddingRequest(encoders=(TEXT_ENCODER,), contents=contents)
    short_text, long_text = write_and_read(request, tmp_path).contents
    assert short_text == "a?b"
    assert (long_text[:5], long_text[-2:], len(long_text)) == ("start", "x?", MAX_TEXT_LENGTH + 1)


@pytest.mark.parametrize("header", [b"", b"[]", b"{}", b'{"kind": "unknown"}', b'{"kind": "embedding_result"}'])
def test_decode_message_rejects_invalid_header(header):
    with pytest.raises(ValueError, match="validation error"):
        decode_message(Payload(header))


@pytest.mark.parametrize("kind", ["unknown", "embedding_request"])
def test_decode_message_omits_task_text_from_error(kind):
    with pytest.raises(ValueError, match="validation error") as error_info:
        decode_message(Payload(f'{{"kind": "{kind}", "contents": ["private text"]}}'.encode()))
    assert "private text" not in str(error_info.value)
