"""The result that a label config pre-selects with `selected="true"`.

The labelling screen applies it only to a task without a prediction, so our predictions must contain it.
"""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from backend.domain.pre_annotations import mark_defaults
from backend.domain.tasks import Result, ResultItem


def parse_default_result(xml: str) -> Result:
    """Return an item for each whole-task Choices or Taxonomy tag that has a default. `xml` must be a valid config."""
    items = []
    for element in ElementTree.fromstring(xml.strip()).iter():
        kind, name = element.tag.lower(), _get_attribute(element, "name")
        # The name of a tag in a Repeater is a template.
        is_partial = "{{" in name or _is_true(element, "perregion") or _is_true(element, "peritem")
        if kind not in ("choices", "taxonomy") or is_partial or not (paths := list(_list_selected_paths(element, []))):
            continue
        has_paths = kind == "taxonomy" or _is_true(element, "allownested")
        value = {kind: paths if has_paths else [path[-1] for path in paths]}
        items.append(ResultItem(from_name=name, to_name=_get_attribute(element, "toname"), type=kind, value=value))
    return mark_defaults(tuple(items))


def _list_selected_paths(parent: Element, parent_path: list[str]) -> Iterator[list[str]]:
    """Yield the values from the outermost Choice down to each selected Choice under `parent`."""
    for child in parent:
        path = parent_path
        if child.tag.lower() == "choice":
            path = [*parent_path, _get_attribute(child, "alias") or _get_attribute(child, "value")]
            if _is_true(child, "selected"):
                yield path
        yield from _list_selected_paths(child, path)


def _get_attribute(element: Element, lower_case_name: str) -> str:
    return next((value for name, value in element.attrib.items() if name.lower() == lower_case_name), "")


def _is_true(element: Element, lower_case_name: str) -> bool:
    return _get_attribute(element, lower_case_name).lower() == "true"
