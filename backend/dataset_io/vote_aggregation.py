"""Aggregates the annotations of an export into one label for each task, by the live loop's vote rule."""

from collections.abc import Sequence

from backend.annotation_types.classification.control_tag import ClassificationTag
from backend.dataset_io.label_parsing import join_class_names, parse_result_value
from backend.domain.control_tag import collect_votes, get_class_names
from backend.domain.tasks import Annotation, ResultItem


def aggregate_labels(annotations_by_task: Sequence[Sequence[Annotation]], tag_name: str) -> list[str | None]:
    """Return each task's label for the tag `tag_name`, or None if it has no votes or they tie.

    An export has no label config, so the tag is inferred from the annotations. It is multi-label if one of them
    selects several classes, or if it is a Taxonomy, which allows several by default.
    """
    all_annotations = [annotation for annotations in annotations_by_task for annotation in annotations]
    values = [
        (annotation.id, item.value)
        for annotation in all_annotations
        for item in annotation.result or ()
        if item.from_name == tag_name
    ]
    selections = [(annotation_id, parse_result_value(value) or []) for annotation_id, value in values]
    class_names = tuple(sorted({name for _, names in selections for name in names}))
    has_multiple_selection = any(len(names) > 1 for _, names in selections)
    tag = ClassificationTag(
        kind="choices",
        name=tag_name,
        to_name="",
        is_multi_label=has_multiple_selection or any("taxonomy" in value for _, value in values),
        values=tuple((name,) for name in class_names),
        class_names=class_names,
    )
    first_use_id = min((annotation_id for annotation_id, names in selections if names), default=None)
    labels = []
    for annotations in annotations_by_task:
        votes = collect_votes(tag, [_convert_to_choices(each, tag_name) for each in annotations], first_use_id)
        answer = tag.aggregate_votes(votes)
        labels.append(None if answer is None else join_class_names(get_class_names(tag, answer)))
    return labels


def _convert_to_choices(annotation: Annotation, tag_name: str) -> Annotation:
    """Return `annotation` with its Taxonomy, Rating or Pairwise item for `tag_name` in the format of Choices."""
    if annotation.result is None:
        return annotation
    result = tuple(
        ResultItem(from_name=tag_name, value={"choices": parse_result_value(item.value)})
        if item.from_name == tag_name
        else item
        for item in annotation.result
    )
    return annotation.model_copy(update={"result": result})
