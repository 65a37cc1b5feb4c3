"""Parsing of the Choices, Taxonomy, Rating and Pairwise elements of a label config."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from backend.annotation_types.classification.control_tag import (
    PATH_SEPARATOR,
    UNSELECTED_VALUE,
    ClassificationTag,
    TagKind,
    ValuePath,
)
from backend.label_studio.config_parser import UnsupportedTagError, is_attribute_true

TAG_KINDS: dict[str, TagKind] = {
    "choices": "choices",
    "taxonomy": "taxonomy",
    "rating": "rating",
    "pairwise": "pairwise",
}
# A limit on the size of the model and the time of a round.
MAX_CLASS_COUNT = 2000
# Label Studio's default.
DEFAULT_MAX_RATING = "5"
MAX_RATING_DIGIT_COUNT = 3


def parse_classification_tag(element: Element) -> ClassificationTag | None:
    """Return the tag that `element` defines, or None if it is not a classification element.

    Raises `UnsupportedTagError` for a classification element that cannot be learned.
    """
    if not (kind := TAG_KINDS.get(element.tag)):
        return None
    if any(is_attribute_true(element, name) for name in ("perregion", "peritem", "allownested", "labeling")):
        raise UnsupportedTagError("is nested, or labels parts of a task")
    if element.get("value", "").startswith("$") or element.get("apiurl"):
        raise UnsupportedTagError("takes its choices from each task or from a URL")
    match kind:
        case "rating":
            name_by_value, is_multi_label = _parse_rating_classes(element), False
        case "taxonomy":
            name_by_value = dict(_walk_taxonomy(element, is_attribute_true(element, "leafsonly"), (), ()))
            is_multi_label = element.get("maxusages") != "1"
        case "choices":
            name_by_value = _parse_choice_classes(element)
            is_multi_label = element.get("choice", "").lower() == "multiple"
            if len(name_by_value) == 1 and not is_attribute_true(element, "required"):
                (name,) = name_by_value.values()
                name_by_value, is_multi_label = name_by_value | {UNSELECTED_VALUE: f"not {name}"}, False
        case "pairwise":
            name_by_value, is_multi_label = {("left",): "left", ("right",): "right"}, False
    if not 2 <= len(name_by_value) <= MAX_CLASS_COUNT:
        raise UnsupportedTagError(f"has fewer than two choices, or more than {MAX_CLASS_COUNT:,}")
    return ClassificationTag(
        kind=kind,
        name=element.get("name", ""),
        # Label Studio drops a result item unless its `to_name` is a single tag.
        to_name=element.get("toname", "").split(",")[0].strip(),
        is_multi_label=is_multi_label,
        values=tuple(name_by_value),
        class_names=tuple(name_by_value.values()),
    )


def _parse_rating_classes(element: Element) -> dict[ValuePath, str]:
    max_rating = element.get("maxrating", DEFAULT_MAX_RATING)
    if not max_rating.isdecimal() or len(max_rating) > MAX_RATING_DIGIT_COUNT:
        return {}
    return {(str(rating),): str(rating) for rating in range(1, int(max_rating) + 1)}


def _parse_choice_classes(element: Element) -> dict[ValuePath, str]:
    return {(choice.get("alias") or name,): name for choice in element.iter("choice") if (name := choice.get("value"))}


def _walk_taxonomy(
    parent: Element, leaves_only: bool, parent_values: ValuePath, parent_names: tuple[str, ...]
) -> Iterator[tuple[ValuePath, str]]:
    """Yield the value path and the class name of each selectable node under `parent`."""
    for choice in parent.findall("choice"):
        if name := choice.get("value"):
            values, names = (*parent_values, choice.get("alias") or name), (*parent_names, name)
            if not leaves_only or choice.find("choice") is None:
                yield values, PATH_SEPARATOR.join(names)
            yield from _walk_taxonomy(choice, leaves_only, values, names)
