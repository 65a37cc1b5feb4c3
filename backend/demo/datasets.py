"""The data sets that the demo can import."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.sax.saxutils import quoteattr

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from backend.dataset_io import LABEL_SEPARATOR, read_examples, unify_labels
from backend.domain.contents import Content, Modality
from backend.domain.errors import UserError

# A limit on the length of the labelling screen.
MAX_CLASS_COUNT = 500
# A browser would blur a smaller image, or display it too small to read.
MIN_IMAGE_SIDE = 32
# Label Studio's limit.
MAX_TITLE_LENGTH = 50
# The pixel values of scikit-learn's digits range from 0 to this.
MAX_DIGIT_INTENSITY = 16


@dataclass(frozen=True)
class DemoDataset:
    """Unlabelled contents, with the classes to choose from."""

    title: str
    contents: Sequence[Content]
    class_names: list[str]
    is_multi_label: bool = False

    @property
    def modality(self) -> Modality:
        return "text" if isinstance(self.contents[0], str) else "image"

    def create_label_config(self, requires_choice: bool = True) -> str:
        """Return the config. `requires_choice` has no effect on a multi-label one, where no class is an answer."""
        object_tag = '<Text name="text" value="$text"/>'
        if self.modality == "image":
            object_tag = '<Image name="image" value="$image" width="256px" maxWidth="256px"/>'
        choices = "".join(f"    <Choice value={quoteattr(name)}/>\n" for name in self.class_names)
        choice_mode = "multiple" if self.is_multi_label else "single"
        attributes = f'name="label" toName="{self.modality}" choice="{choice_mode}"'
        if requires_choice and not self.is_multi_label:
            attributes += ' required="true"'
        control_tag = f"<Choices {attributes}>\n{choices}  </Choices>"
        return f"<View>\n  {object_tag}\n  {control_tag}\n</View>"

    def create_tasks(self) -> list[dict[str, dict[str, str]]]:
        return [
            {"data": {"text": content} if isinstance(content, str) else {"image": _encode_data_uri(content)}}
            for content in self.contents
        ]


def load_message_dataset() -> DemoDataset:
    """Return the bundled support messages, which are model-written."""
    return replace(
        load_file_dataset(Path(__file__).with_name("messages.csv"), None, None, []), title="Support messages"
    )


def load_digit_dataset() -> DemoDataset:
    """Return scikit-learn's digits, dark on white."""
    images = (255 - load_digits().images * 255 / MAX_DIGIT_INTENSITY).round().astype(np.uint8)
    return DemoDataset("Digits", list(images), list("0123456789"))


def load_file_dataset(
    path: Path, text_column: str | None, label_column: str | None, class_names: list[str]
) -> DemoDataset:
    """Return a user's file. Its labels only supply the class names, if `class_names` is empty."""
    examples = read_examples(path, (text_column,) if text_column else (), label_column, require_labels=False)
    labels = [label for label in examples.labels if label]
    class_names = list(dict.fromkeys(unify_labels(class_names)))
    class_names = class_names or sorted({name for label in labels for name in label.split(LABEL_SEPARATOR)})
    if not 2 <= len(class_names) <= MAX_CLASS_COUNT:
        raise UserError(
            f"The demo needs from 2 to {MAX_CLASS_COUNT} classes, and has {len(class_names)}. Name each with --class, "
            "or the file's labels with --label-column."
        )
    title = f"File {path.resolve().name}"[:MAX_TITLE_LENGTH]
    return DemoDataset(title, examples.items, class_names, any(LABEL_SEPARATOR in label for label in labels))


def _encode_data_uri(pixels: np.ndarray) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    if (scale := MIN_IMAGE_SIDE // min(image.size)) > 1:
        image = image.resize((image.width * scale, image.height * scale), Image.Resampling.BICUBIC)
    image.save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
