"""The labelled texts and the encoder that the tests share."""

import csv
from importlib import resources

SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# Options of `labelloop serve` for tests that need no fine-tuning.
LINEAR_MODEL_OPTIONS = ("--encoder", SMALL_ENCODER, "--model", "linear")

with (resources.files("backend.demo") / "messages.csv").open(encoding="utf-8") as messages_file:
    LABEL_BY_TEXT = {row["text"]: row["label"] for row in csv.DictReader(messages_file)}
CLASS_NAMES = sorted(set(LABEL_BY_TEXT.values()))
