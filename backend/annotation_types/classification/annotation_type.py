"""The entry points of the classification package."""

from collections.abc import Sequence

from backend.annotation_types.classification.control_tag import ClassificationTag, ClassIndices
from backend.annotation_types.classification.learner import ClassificationLearner
from backend.annotation_types.classification.serialization import deserialize_model, serialize_model
from backend.annotation_types.classification.tag_parser import parse_classification_tag
from backend.annotation_types.interfaces import StandaloneModel
from backend.domain.contents import Content, Modality
from backend.domain.options import Options
from backend.domain.project import FineTuningRun
from backend.features.embedding_store import truncate_contents
from backend.jobs.executor import JobExecutor
from backend.jobs.messages import ClassifierExportRequest, ClassifierExportResult
from strategies.classification.targets import decode_multi_hot, encode_multi_hot


class Classification:
    """Implements `AnnotationType` for Choices, Taxonomy and Rating."""

    parse_tag = staticmethod(parse_classification_tag)
    serialize_model = staticmethod(serialize_model)
    deserialize_model = staticmethod(deserialize_model)

    def create_learner(self, tag: ClassificationTag, modality: Modality, options: Options) -> ClassificationLearner:
        return ClassificationLearner(tag, modality, options)

    def export_fine_tuned_model(
        self,
        tag: ClassificationTag,
        run: FineTuningRun,
        weights: bytes,
        examples: Sequence[tuple[Content, ClassIndices]],
        evaluation_contents: Sequence[Content],
        executor: JobExecutor,
    ) -> StandaloneModel[ClassIndices]:
        request = ClassifierExportRequest(
            encoder=run.encoder,
            model=run.report.model,
            class_names=tag.class_names,
            contents=truncate_contents(content for content, _ in examples),
            class_mask=encode_multi_hot([answer for _, answer in examples], len(tag.class_names)),
            evaluation_contents=truncate_contents(evaluation_contents),
            attachment=weights,
        )
        result = executor.execute(request, ClassifierExportResult)
        return StandaloneModel(result.attachment, list(map(decode_multi_hot, result.predicted_class_mask)))
