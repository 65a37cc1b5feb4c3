"""Export of a fine-tuned real encoder, loaded back by the libraries that users would load it with."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import pipeline

from models.text.encoder import load_text_encoder
from models.text.export import export_setfit_model, export_transformers_model
from models.text.fine_tuning import fine_tune_text_model
from strategies.classification.targets import create_targets

pytestmark = pytest.mark.integration

ENCODER_NAME = "sentence-transformers/all-MiniLM-L6-v2"
with Path(__file__).with_name("messages.csv").open(encoding="utf-8") as file:
    LABEL_BY_TEXT = {row["text"]: row["label"] for row in csv.DictReader(file)}
USED_CLASS_NAMES = sorted(set(LABEL_BY_TEXT.values()))
CLASS_NAMES = [*USED_CLASS_NAMES[:2], "unused class", *USED_CLASS_NAMES[2:]]
TEXTS = list(LABEL_BY_TEXT)
CLASS_MASK = np.array([[LABEL_BY_TEXT[text] == name for name in CLASS_NAMES] for text in TEXTS])


@pytest.fixture(scope="module")
def model():
    targets = create_targets(np.arange(80), CLASS_MASK[:80])
    return fine_tune_text_model(load_text_encoder(ENCODER_NAME, None), TEXTS[:80], targets, None, "setfit", 0)


def test_export_setfit_model_saves_fine_tuned_layers(model, tmp_path):
    from setfit import SetFitModel

    predicted = export_setfit_model(model, TEXTS[:80], CLASS_MASK[:80], CLASS_NAMES, tmp_path, TEXTS[80:])
    loaded = SetFitModel.from_pretrained(str(tmp_path), local_files_only=True)
    assert list(loaded.predict(TEXTS[80:])) == [CLASS_NAMES[index] for index in predicted.argmax(axis=1)]
    assert (predicted == CLASS_MASK[80:]).all(axis=1).mean() > 0.7
    loaded_embeddings = torch.as_tensor(loaded.encode(TEXTS[:5])).cpu()
    assert torch.cosine_similarity(loaded_embeddings, torch.as_tensor(model.embed(TEXTS[:5]))).min() > 0.98


def test_export_transformers_model_loads_in_pipeline(model, tmp_path):
    predicted = export_transformers_model(model, TEXTS[:80], CLASS_MASK[:80], CLASS_NAMES, tmp_path, TEXTS[80:])
    outputs = pipeline("text-classification", str(tmp_path))(TEXTS[80:])
    assert [output["label"] for output in outputs] == [CLASS_NAMES[index] for index in predicted.argmax(axis=1)]
    assert (predicted == CLASS_MASK[80:]).all(axis=1).mean() > 0.7


@pytest.mark.filterwarnings("ignore:Label .* is present")
@pytest.mark.parametrize("export_model", [export_setfit_model, export_transformers_model])
def test_export_supports_multi_label_targets(model, tmp_path, export_model):
    class_mask = CLASS_MASK | (np.arange(len(CLASS_NAMES)) == 0)
    predicted = export_model(model, TEXTS[:80], class_mask[:80], CLASS_NAMES, tmp_path, TEXTS[80:])
    assert (predicted == class_mask[80:]).mean() > 0.9
