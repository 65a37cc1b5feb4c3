"""The entry points of a worker, and the handler of each kind of request."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import structlog
import transformers
from huggingface_hub.utils.tqdm import disable_progress_bars

from backend.domain.encoders import EncoderSpec
from backend.domain.errors import UserError
from backend.jobs.messages import (
    ClassifierExportRequest,
    ClassifierExportResult,
    EmbeddingRequest,
    EmbeddingResult,
    FineTuningRequest,
    FineTuningResult,
    JobFailure,
    JobResult,
    Message,
    ReferenceTrainingRequest,
    ReferenceTrainingResult,
    TrainingRequest,
    decode_message,
    encode_message,
)
from backend.jobs.payload import payload_exists, read_payload, write_payload
from backend.worker.encoder_backend import AnyEncoderBackend, TrainingInput, explain_loading_error
from backend.worker.image_backend import ImageBackend
from backend.worker.text_backend import TextBackend
from models.hub import resolve_encoder
from strategies.classification.targets import create_targets
from strategies.feature_pool import FeaturePool, FeatureSet

log = structlog.get_logger()

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
disable_progress_bars()


def run_job(url: str) -> None:
    """Execute the request under `url`. A failure is written as a result too, so that the status shows its cause."""
    try:
        payload = read_payload(f"{url}/input")
    except FileNotFoundError:
        log.warning("job dropped: it was cancelled, or this worker cannot reach the artifact location")
        return
    result: Message
    try:
        result = handle_request(decode_message(payload))
    except UserError as error:
        result = JobFailure(error=str(error))
    except Exception as error:
        log.exception("job failed")
        result = JobFailure(error=f"It raised {type(error).__name__}; the worker's log has the traceback.")
    # If the project was detached meanwhile, nothing would delete the result.
    if payload_exists(f"{url}/input"):
        write_payload(f"{url}/result", encode_message(result))


def handle_request(request: Message) -> JobResult:
    """Execute `request` in this process."""
    with tempfile.TemporaryDirectory() as directory:
        weights_path = Path(directory, "weights.safetensors")
        weights_path.write_bytes(request.attachment)
        match request:
            case EmbeddingRequest():
                return _embed(request, weights_path)
            case FineTuningRequest():
                return _fine_tune(request, weights_path)
            case ReferenceTrainingRequest():
                return _train_reference_model(request)
            case ClassifierExportRequest():
                return _export_classifier(request, weights_path)
    raise TypeError(f"{type(request).__name__} is not a request.")


def _create_backend(spec: EncoderSpec) -> AnyEncoderBackend:
    return TextBackend(spec) if spec.kind == "text" else ImageBackend(spec)


def _resolve_commit(spec: EncoderSpec) -> EncoderSpec:
    """Return `spec` with the commit that will be loaded, if it needs pretrained weights from Hugging Face."""
    if spec.kind == "pixels" or (spec.kind == "image" and spec.run_id):
        return spec
    with explain_loading_error(spec.name):
        return spec.with_commit(resolve_encoder(spec.name, spec.commit).commit)


def _embed(request: EmbeddingRequest, weights_path: Path) -> EmbeddingResult:
    specs = list(map(_resolve_commit, request.encoders))
    backends = list(map(_create_backend, specs))
    for backend in backends:
        backend.load_pretrained()
    started_at = time.monotonic()
    embeddings: dict[str, np.ndarray] = {}
    for spec, backend in zip(specs, backends, strict=True):
        if spec.run_id:
            matrices = [backend.load_fine_tuned(weights_path).embed(request.contents)]
        else:
            matrices = backend.embed(request.contents)
        embeddings.update(zip(spec.output_names, matrices, strict=True))
    commits = {spec.cache_name: spec.commit for spec in specs if spec.commit}
    return EmbeddingResult(embeddings=embeddings, commits=commits, duration_seconds=time.monotonic() - started_at)


def _create_training_input(request: TrainingRequest, teacher_pool: FeaturePool | None) -> TrainingInput:
    targets = create_targets(request.target_rows, request.class_mask)
    return TrainingInput(targets, teacher_pool, request.options, request.seed)


def _fine_tune(request: FineTuningRequest, weights_path: Path) -> FineTuningResult:
    feature_sets = tuple(
        FeatureSet(teacher.features, teacher.class_name_features, teacher.prior_weight)
        for teacher in request.teacher_features
    )
    training_input = _create_training_input(request, FeaturePool(feature_sets))
    model, report = _create_backend(_resolve_commit(request.encoder)).fine_tune(request.contents, training_input)
    model.save(weights_path)
    embeddings = model.embed(request.contents)
    return FineTuningResult(embeddings=embeddings, report=report, attachment=weights_path.read_bytes())


def _train_reference_model(request: ReferenceTrainingRequest) -> ReferenceTrainingResult:
    model, _ = _create_backend(request.encoder).fine_tune(request.contents, _create_training_input(request, None))
    probabilities, embeddings = model.predict(request.prediction_contents)
    return ReferenceTrainingResult(probabilities=probabilities, embeddings=embeddings)


def _export_classifier(request: ClassifierExportRequest, weights_path: Path) -> ClassifierExportResult:
    directory = weights_path.with_name("classifier")
    directory.mkdir()
    class_mask = _create_backend(request.encoder).export_classifier(request, weights_path, directory)
    archive_path = Path(shutil.make_archive(str(directory), "tar", directory))
    return ClassifierExportResult(predicted_class_mask=class_mask, attachment=archive_path.read_bytes())
