"""Parsing of the tags of a label config that display a task's fields."""

import re
from xml.etree.ElementTree import Element

from backend.domain.fields import InputField
from backend.domain.markup import extract_visible_text

# The tags whose fields are joined into a task's primary text.
JOINED_TAGS = ("text", "hypertext", "paragraphs")
READABLE_TAGS = (*JOINED_TAGS, "image", "header", "table", "chat", "markdown")
# Choices and Taxonomy display a field if they take their options from each task.
UNREADABLE_TAGS = ("audio", "audioplus", "video", "pdf", "timeseries", "list", "choices", "taxonomy")
DEFAULT_TEXT_KEYS = {"chat": "content"}
# A limit on the time of embedding a task.
MAX_LISTED_IMAGE_COUNT = 6

FIELD_REFERENCE_PATTERN = re.compile(r"\$(\w+(?:\.\w+|\[\d+\])*)")
# A key may contain spaces and hyphens, as in `$first name`.
SINGLE_REFERENCE_PATTERN = re.compile(r"\$(\w+(?:[ -]\w+)+)")


def parse_input_fields(element: Element) -> tuple[InputField, ...]:
    """Return the readable fields that `element` displays. A text may mix literals and fields, as in `Title: $title`."""
    if element.tag not in READABLE_TAGS:
        return ()
    if element.tag == "image" and (list_paths := _find_paths(element.get("valuelist", ""))):
        paths = [f"{list_paths[0]}[{index}]" for index in range(MAX_LISTED_IMAGE_COUNT)]
        return tuple(InputField("image", path, is_url=True) for path in paths)
    value = _get_value(element)
    is_url = element.tag == "image" or element.get("valuetype", "").lower() == "url"
    if is_url:
        paths = [value[1:]] if value.rfind("$") == 0 else []
    else:
        # A reference in an HTML attribute, as in `<embed src="$pdf">`, is not displayed as text.
        paths = _find_paths(extract_visible_text(value) if element.tag == "hypertext" else value)
    text_key = element.get("textkey", DEFAULT_TEXT_KEYS.get(element.tag, "text"))
    return tuple(InputField(element.tag, path, text_key, is_url) for path in paths)


def find_unreadable_paths(element: Element) -> list[str]:
    """Return the paths of the fields that `element` displays and that no encoder reads."""
    if element.tag not in READABLE_TAGS + UNREADABLE_TAGS:
        return []
    readable_paths = {field.path for field in parse_input_fields(element)}
    return [path for path in _find_paths(_get_value(element)) if path not in readable_paths]


def find_referenced_paths(element: Element) -> set[str]:
    """Return the path of each field to which the attributes or the text of `element` may refer."""
    paths = set()
    for value in (*element.attrib.values(), (element.text or "").strip(), element.tail or ""):
        paths.update(FIELD_REFERENCE_PATTERN.findall(value))
        if value.rfind("$") == 0:
            paths.add(value[1:])
    return paths


def _get_value(element: Element) -> str:
    """Return the `value` attribute, or else the text inside the element, which may have inline markup."""
    return element.get("value") or " ".join(element.itertext()).strip()


def _find_paths(value: str) -> list[str]:
    match = SINGLE_REFERENCE_PATTERN.fullmatch(value)
    return [match[1]] if match else FIELD_REFERENCE_PATTERN.findall(value)
