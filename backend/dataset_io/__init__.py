"""Reads users' data set files: texts or images, with their labels."""

from backend.dataset_io.examples import Examples
from backend.dataset_io.label_parsing import LABEL_SEPARATOR, NO_CLASS_LABEL, split_label, unify_labels
from backend.dataset_io.reader import read_examples

__all__ = ["LABEL_SEPARATOR", "NO_CLASS_LABEL", "Examples", "read_examples", "split_label", "unify_labels"]
