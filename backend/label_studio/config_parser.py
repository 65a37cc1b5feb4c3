"""Parsing of a label config's XML: which fields are displayed, and which control tags are learned from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from backend.domain.conditions import TagCondition
from backend.domain.control_tag import AnyControlTag
from backend.domain.errors import UserError
from backend.domain.fields import InputField, ModelInput
from backend.domain.label_config import MAX_EXTRA_FIELD_COUNT, LabelConfig
from backend.label_studio.object_tags import (
    JOINED_TAGS,
    MAX_LISTED_IMAGE_COUNT,
    READABLE_TAGS,
    find_referenced_paths,
    find_unreadable_paths,
    parse_input_fields,
)

# Limits on untrusted input.
MAX_CONFIG_LENGTH = 1_000_000
MAX_CONFIG_DEPTH = 100
MAX_TEXT_FIELD_COUNT = 500
MAX_REPORTED_TAG_COUNT = 3
MAX_NOTE_COUNT = 20

SUPPORTED_TAGS_MESSAGE = (
    "labelloop learns <Choices>, <Taxonomy>, <Rating> and <Pairwise> tags whose toName is a <Text>, <HyperText>, "
    "<Paragraphs>, <Chat>, <Table> or <Image> tag. Change it under Settings, Labeling Interface."
)
IS_NEGATED_BY_VISIBILITY = {"choice-selected": False, "choice-unselected": True}

type TagParser = Callable[[Element], AnyControlTag | None]
"""Returns the control tag that an element defines, or None if the element is of another annotation type."""


class LabelConfigError(UserError):
    """The label config has nothing that labelloop can learn."""


class UnsupportedTagError(Exception):
    """One control tag cannot be learned. The message completes the sentence "The tag ..."."""


def parse_config_xml(xml: str, tag_parsers: Sequence[TagParser]) -> LabelConfig:
    """Return a config with every control tag that can be learned, and a note on each part that cannot."""
    elements = _parse_elements(xml)
    parents = {child: element for element in elements for child in element}
    fields_by_element = {element: parse_input_fields(element) for element in elements}
    fields = tuple(chain.from_iterable(fields_by_element.values()))
    if len(fields) > MAX_TEXT_FIELD_COUNT:
        raise LabelConfigError(f"The label config shows more than the limit of {MAX_TEXT_FIELD_COUNT} text fields.")
    elements_by_name = {element.get("name"): element for element in reversed(elements)}
    unreadable_paths = list(dict.fromkeys(chain.from_iterable(map(find_unreadable_paths, elements))))

    tags: list[AnyControlTag] = []
    target_fields: list[tuple[InputField, ...]] = []
    conditions: list[TagCondition] = []
    rejections, unlearned_names = [], []
    for element in elements:
        try:
            if tag := next(filter(None, (parse_tag(element) for parse_tag in tag_parsers)), None):
                tag_conditions = list(_parse_conditions(element, parents, tags))
                targets = [elements_by_name.get(name.strip()) for name in element.get("toname", "").split(",")]
                target_fields.append(_select_target_fields(targets, () if unreadable_paths else fields))
                conditions += tag_conditions
                tags.append(tag)
            elif element.get("toname"):
                unlearned_names.append(element.get("name", ""))
        except UnsupportedTagError as error:
            rejections.append(f"The {element.tag.title()} tag {element.get('name', '')!r} {error}")
    if not tags:
        cause = ". ".join(rejections[:MAX_REPORTED_TAG_COUNT]) or "The label config has no classification tag"
        raise LabelConfigError(f"{cause}. {SUPPORTED_TAGS_MESSAGE}")

    primary_input = _select_primary_input(target_fields[0], fields)
    extra_fields = [field for field in dict.fromkeys(chain(*target_fields, fields)) if (field,) != primary_input]
    unreadable_paths += [field.path for field in extra_fields[MAX_EXTRA_FIELD_COUNT:] if field not in primary_input]
    required_names = {
        element.get("name", "")
        for element in elements
        if element.get("toname") and is_attribute_true(element, "required")
    }
    notes = [f"{rejection}, so it is not learned." for rejection in rejections]
    notes += _format_notes(unlearned_names, unreadable_paths, elements)
    return LabelConfig(
        input_fields=primary_input,
        control_tags=tuple(tags),
        displayed_paths=tuple(sorted({f.path for f in fields}.union(*map(find_referenced_paths, elements)))),
        unlearned_required_tags=tuple(sorted(required_names - {tag.name for tag in tags})),
        extra_fields=tuple(extra_fields[:MAX_EXTRA_FIELD_COUNT]),
        target_fields=tuple(target_fields),
        conditions=tuple(conditions),
        notes=tuple(notes[:MAX_NOTE_COUNT]),
    )


def is_attribute_true(element: Element, attribute: str) -> bool:
    """Return whether the lower-case `attribute` of `element` is "true", in any letter case."""
    return element.get(attribute, "").lower() == "true"


def _parse_elements(xml: str) -> list[Element]:
    if len(xml) > MAX_CONFIG_LENGTH:
        raise LabelConfigError(f"The label config is longer than the limit of {MAX_CONFIG_LENGTH:,} characters.")
    try:
        return list(_walk_elements(ElementTree.fromstring(xml.strip()), depth=0))
    except (ParseError, DefusedXmlException, ValueError, LookupError) as error:
        raise LabelConfigError(f"The label config is not valid XML ({error}). {SUPPORTED_TAGS_MESSAGE}") from None


def _walk_elements(element: Element, depth: int) -> Iterator[Element]:
    """Yield every element, with its tag and attribute names in lower case, because Label Studio accepts any case."""
    if depth > MAX_CONFIG_DEPTH:
        raise LabelConfigError(f"The label config is nested deeper than the limit of {MAX_CONFIG_DEPTH} tags.")
    element.tag = element.tag.lower()
    element.attrib = {name.lower(): value for name, value in element.attrib.items()}
    yield element
    for child in element:
        yield from _walk_elements(child, depth + 1)


def _parse_conditions(
    element: Element | None, parents: Mapping[Element, Element], earlier_tags: Sequence[AnyControlTag]
) -> Iterator[TagCondition]:
    """Yield the conditions that `element` and its ancestors set on the display of the tag after `earlier_tags`."""
    tag_names = [tag.name for tag in earlier_tags]
    while element is not None:
        if element.tag == "repeater":
            raise UnsupportedTagError("is in a Repeater, which asks it once for each item of a list")
        if visibility := element.get("visiblewhen"):
            if visibility not in IS_NEGATED_BY_VISIBILITY or element.get("whentagname") not in tag_names:
                raise UnsupportedTagError("is shown on a condition other than the answer to an earlier, learned tag")
            parent_index = tag_names.index(element.attrib["whentagname"])
            parent = earlier_tags[parent_index]
            class_indices = parent.find_class_indices(list(filter(None, element.get("whenchoicevalue", "").split(","))))
            yield TagCondition(len(tag_names), parent_index, tuple(class_indices), IS_NEGATED_BY_VISIBILITY[visibility])
        element = parents.get(element)


def _select_target_fields(
    targets: Sequence[Element | None], default_fields: tuple[InputField, ...]
) -> tuple[InputField, ...]:
    """Return the fields that a tag's `toName` elements display, or `default_fields` if they display only literals."""
    readable_targets = [target for target in targets if target is not None and target.tag in READABLE_TAGS]
    if len(readable_targets) < len(targets):
        raise UnsupportedTagError("has no toName, or points at a tag that shows neither text nor an image")
    if any(map(find_unreadable_paths, readable_targets)):
        raise UnsupportedTagError("points at a tag that embeds a file or builds a URL from a field")
    if not (fields := tuple(chain.from_iterable(map(parse_input_fields, readable_targets))) or default_fields):
        raise UnsupportedTagError("points at a tag whose value names no field of the task, such as $text")
    return fields


def _select_primary_input(target_fields: Sequence[InputField], fields: Sequence[InputField]) -> ModelInput:
    """Return the input for fine-tuning: the first tag's first file, or else all texts that the annotator reads."""
    if target_fields[0].is_url:
        return (target_fields[0],)
    return tuple(field for field in fields if not field.is_url and (field.tag in JOINED_TAGS or field in target_fields))


def _format_notes(
    unlearned_names: Sequence[str], unreadable_paths: Sequence[str], elements: Sequence[Element]
) -> Iterator[str]:
    if unlearned_names:
        yield f"These tags are not classifications, so they are not learned: {', '.join(unlearned_names)}."
    if unreadable_paths:
        paths = ", ".join(f"${path}" for path in unreadable_paths)
        yield f"Annotators see these fields, but the model cannot read them: {paths}."
    for element in elements:
        if element.tag == "image" and (list_reference := element.get("valuelist")):
            yield f"The model reads the first {MAX_LISTED_IMAGE_COUNT} images of {list_reference}."
