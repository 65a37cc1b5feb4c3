"""A parsed label config: what a project displays, and what it asks."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from backend.domain.conditions import TagCondition, find_hidden_tags
from backend.domain.contents import Modality
from backend.domain.control_tag import AnyControlTag
from backend.domain.fields import InputField, ModelInput, get_field_value, list_input_paths, read_input_contents
from backend.domain.keys import hash_content, hash_displayed_values
from backend.domain.tasks import Result, TaskData

# A limit on the time of embedding a task and of a round.
MAX_EXTRA_FIELD_COUNT = 8

type ValueMappings = Mapping[str, Mapping[str, str]]
"""For each control tag's name, the class name to which the lead has mapped each orphaned value."""


def list_inputs(input_fields: ModelInput, extra_fields: Sequence[InputField]) -> tuple[ModelInput, ...]:
    """Return the primary input, followed by an input for each extra field."""
    return (input_fields, *((field,) for field in extra_fields))


def hash_tag_classes(class_names_by_tag: Mapping[str, Sequence[str]]) -> str:
    """Return a hash of the tags' names and classes. Model versions are comparable if it is equal."""
    return f"{hash_content(json.dumps(class_names_by_tag)):x}"


@dataclass(frozen=True)
class LabelConfig:
    """The parts of a project's label config that labelloop uses."""

    input_fields: ModelInput
    """The primary input, which is the one that is fine-tuned. A task that lacks it has no content."""
    control_tags: tuple[AnyControlTag, ...]
    """The tags that are learned."""
    displayed_paths: tuple[str, ...]
    """The path of every field that the config refers to, readable or not."""
    unlearned_required_tags: tuple[str, ...] = ()
    extra_fields: tuple[InputField, ...] = ()
    """The fields that are also embedded on their own. It is empty if the config displays one readable field."""
    target_fields: tuple[tuple[InputField, ...], ...] = ()
    """For each control tag, the fields that its `toName` displays."""
    conditions: tuple[TagCondition, ...] = ()
    notes: tuple[str, ...] = ()
    """A sentence on each part of the config that is not read or not learned."""

    @cached_property
    def inputs(self) -> tuple[ModelInput, ...]:
        return list_inputs(self.input_fields, self.extra_fields)

    @cached_property
    def modalities(self) -> tuple[Modality, ...]:
        """The modality of each of `inputs`."""
        return tuple(fields[0].modality for fields in self.inputs)

    @property
    def modality(self) -> Modality:
        return self.modalities[0]

    @property
    def is_url(self) -> bool:
        """Whether the content of a task is the URL of a file."""
        return self.input_fields[0].is_url

    def read_content(self, data: TaskData) -> str:
        """Return the text or the URL of the primary input. It is empty if the task has none."""
        return read_input_contents([self.input_fields], data)[0]

    def read_contents(self, data: TaskData) -> tuple[str, ...]:
        """Return the text or the URL of each of `inputs`."""
        return read_input_contents(self.inputs, data)

    def hash_task(self, data: TaskData) -> int:
        """Return a hash of the raw value of every displayed field."""
        return hash_displayed_values([get_field_value(data, path) for path in self.displayed_paths])

    def find_hidden_tags(self, result: Result) -> set[int]:
        """Return the indices of the control tags that are not displayed while `result` is selected."""
        answers = [tag.parse_result(result) for tag in self.control_tags]
        return find_hidden_tags(self.control_tags, self.conditions, answers)

    def map_values(self, mappings: ValueMappings) -> Self:
        """Return a config whose tags read the orphaned values in `mappings` as their classes."""
        return replace(
            self, control_tags=tuple(tag.map_values(mappings.get(tag.name, {})) for tag in self.control_tags)
        )

    def format_missing_content_error(self) -> str:
        """Return the message for a project in which no task has any content."""
        paths = ", ".join(f"${field.path}" for field in self.input_fields)
        message = f"No task has a value under {paths}. Correct the label config, or import the tasks again."
        if any(field.tag == "hypertext" for field in self.input_fields):
            message += " labelloop cannot read a document that HTML embeds, such as a PDF in an <iframe>."
        return message

    def format_constant_content_error(self) -> str:
        """Return the message for a project whose tasks differ only in what no encoder reads."""
        paths = ", ".join(f"${path}" for path in list_input_paths(self.inputs))
        return f"Every task has the same readable content under {paths}. labelloop cannot read what they differ in."
