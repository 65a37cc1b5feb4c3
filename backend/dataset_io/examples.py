"""The result of reading a data set."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Examples:
    """The items of a data set, and their labels."""

    items: list[str] | list[tuple[str, ...]] | list[np.ndarray]
    """Texts, tuples with one text for each of several `text_columns`, or uint8 images of shape (H, W) or (H, W, 3)."""
    labels: list[str | None]
    """None for an unlabelled item. `split_label` returns a label's class names, of which `NO_CLASS_LABEL` has none."""
    text_columns: tuple[str, ...] = ()
    """The names of the columns that were read, as the file spells them. Images have none."""
