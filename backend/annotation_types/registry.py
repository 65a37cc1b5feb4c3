"""The registration of the annotation types. Outside its own package, a type is named only here."""

from functools import lru_cache

from backend.annotation_types.classification.annotation_type import Classification
from backend.annotation_types.classification.control_tag import ANNOTATION_TYPE_NAME as CLASSIFICATION
from backend.annotation_types.classification.serialization import ClassificationRecord
from backend.annotation_types.interfaces import AnyAnnotationType
from backend.domain.label_config import LabelConfig
from backend.label_studio.config_parser import parse_config_xml

ANNOTATION_TYPES: dict[str, AnyAnnotationType] = {CLASSIFICATION: Classification()}

type TagRecord = ClassificationRecord
"""The union of all types' records in a model file. Each has a literal `annotation_type` field."""


@lru_cache(maxsize=64)
def parse_label_config(xml: str | None) -> LabelConfig:
    """Return the parsed config of a project. Raises `LabelConfigError` if it has nothing that can be learned."""
    return parse_config_xml(xml or "", [annotation_type.parse_tag for annotation_type in ANNOTATION_TYPES.values()])
