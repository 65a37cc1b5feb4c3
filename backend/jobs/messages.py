"""The requests that workers execute, and their results. A message is JSON, with its arrays stored as tensors."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    TypeAdapter,
    ValidationInfo,
)

from backend.domain.contents import Content
from backend.domain.encoders import EncoderSpec
from backend.domain.options import Options
from backend.domain.status import TrainingReport
from backend.jobs.payload import Payload


def _store_tensor(value: Content, info: SerializationInfo[dict[str, np.ndarray]]) -> str | dict[str, str]:
    """Move an array to the tensors in the context, and return a reference to it. A text stays in the JSON."""
    if isinstance(value, str):
        return value
    name = str(len(info.context))
    info.context[name] = value
    return {"tensor": name}


def _load_tensor(value: Content | dict[str, str], info: ValidationInfo[dict[str, np.ndarray]]) -> Content:
    return info.context[value["tensor"]] if isinstance(value, dict) else value


type Tensor = Annotated[np.ndarray, PlainValidator(_load_tensor), PlainSerializer(_store_tensor)]
type MessageContent = Annotated[Content, PlainValidator(_load_tensor), PlainSerializer(_store_tensor)]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, hide_input_in_errors=True)

    attachment: bytes = Field(default=b"", exclude=True, repr=False)
    """A file that accompanies the message, such as fine-tuned weights."""


class EmbeddingRequest(Message):
    """Embed `contents` with each encoder. The attachment holds the weights of a fine-tuned one."""

    kind: Literal["embedding_request"] = "embedding_request"
    encoders: tuple[EncoderSpec, ...]
    contents: list[MessageContent]


class EmbeddingResult(Message):
    kind: Literal["embedding_result"] = "embedding_result"
    embeddings: dict[str, Tensor]
    """One row for each content, by encoder output."""
    commits: dict[str, str]
    """The Hugging Face commit that was loaded, by the encoder's `cache_name`."""
    duration_seconds: float
    """The time of the inference, without that of loading the encoders."""


class TrainingRequest(Message):
    """What both kinds of classifier training need."""

    encoder: EncoderSpec
    options: Options
    seed: int
    contents: list[MessageContent]
    target_rows: Tensor
    """The indices in `contents` of the labelled examples."""
    class_mask: Tensor
    """Shape (labelled examples, classes), True for each class of an example."""


class TeacherFeatures(BaseModel):
    """One frozen feature set of the contents, from which the worker derives pseudo-labels."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    features: Tensor
    class_name_features: Tensor | None
    prior_weight: float


class FineTuningRequest(TrainingRequest):
    """Fine-tune `encoder`, and embed `contents` with the result."""

    kind: Literal["fine_tuning_request"] = "fine_tuning_request"
    teacher_features: tuple[TeacherFeatures, ...]


class FineTuningResult(Message):
    """The attachment holds the fine-tuned weights."""

    kind: Literal["fine_tuning_result"] = "fine_tuning_result"
    embeddings: Tensor
    report: TrainingReport


class ReferenceTrainingRequest(TrainingRequest):
    """Train a network with a paper's own settings, and apply it to `prediction_contents` with its own head."""

    kind: Literal["reference_training_request"] = "reference_training_request"
    prediction_contents: list[MessageContent]


class ReferenceTrainingResult(Message):
    kind: Literal["reference_training_result"] = "reference_training_result"
    probabilities: Tensor
    embeddings: Tensor


class ClassifierExportRequest(Message):
    """Save the fine-tuned weights in the attachment as a standalone classifier, with a head fitted to `contents`."""

    kind: Literal["classifier_export_request"] = "classifier_export_request"
    encoder: EncoderSpec
    model: str
    class_names: tuple[str, ...]
    contents: list[MessageContent]
    class_mask: Tensor
    evaluation_contents: list[MessageContent]


class ClassifierExportResult(Message):
    """The attachment is a tar archive of the classifier's files."""

    kind: Literal["classifier_export_result"] = "classifier_export_result"
    predicted_class_mask: Tensor
    """The classifier's answers for `evaluation_contents`."""


class JobFailure(Message):
    kind: Literal["failure"] = "failure"
    error: str
    is_lost: bool = False
    """Whether the job left no result, so that the cause may lie outside the job."""


type JobRequest = EmbeddingRequest | FineTuningRequest | ReferenceTrainingRequest | ClassifierExportRequest
type JobResult = EmbeddingResult | FineTuningResult | ReferenceTrainingResult | ClassifierExportResult

# The aliases are unwrapped, because pydantic ignores a discriminator on a union of `type` aliases.
_MESSAGE_TYPE: Any = Annotated[JobRequest.__value__ | JobResult.__value__ | JobFailure, Field(discriminator="kind")]
_MESSAGE_ADAPTER = TypeAdapter[Message](_MESSAGE_TYPE, config=ConfigDict(hide_input_in_errors=True))


def encode_message(message: Message) -> Payload:
    tensors: dict[str, np.ndarray] = {}
    header = message.model_dump_json(context=tensors).encode()
    return Payload(header, tensors, message.attachment)


def decode_message(payload: Payload) -> Message:
    """Return the message in `payload`. Raises `ValueError` if it is not a valid one."""
    message = _MESSAGE_ADAPTER.validate_json(payload.header, context=payload.tensors)
    return message.model_copy(update={"attachment": payload.blob})
