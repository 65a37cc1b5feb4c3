from types import SimpleNamespace

import pytest

from backend.annotation_types.registry import parse_label_config
from backend.domain.encoders import ImageInputSize
from backend.domain.options import Options
from backend.features.encoders import IMAGE_ENCODER
from backend.orchestration.encoder_selector import EncoderSelector
from backend.task_sync.task_index import TaskIndex
from tests.backend.fakes.label_studio import PROJECT_ID
from tests.backend.fakes.sample_data import create_label_config

IMAGE_CONFIG = parse_label_config(create_label_config().replace("<Text ", "<Image "))
EMPTY_LOADER = SimpleNamespace(prefetch=lambda keys: True, load_contents=lambda keys: {})


@pytest.fixture
def create_selector(server):
    def create_selector(task_count=0, **option_values):
        index = TaskIndex(IMAGE_CONFIG.control_tags)
        index.task_ids_by_key = {key: [key] for key in range(task_count)}
        options = Options(**option_values)
        return EncoderSelector(server.database, server.project, IMAGE_CONFIG, options, index, EMPTY_LOADER)

    return create_selector


def test_select_keeps_stored_image_encoder_for_new_pool_until_one_is_named(server, create_selector):
    default_encoders = create_selector().select()
    stored_encoder = default_encoders[0].model_copy(
        update={"cache_name": IMAGE_ENCODER, "input_size": ImageInputSize(side=112, thumbnail_side=56)}
    )
    selection = server.project.encoder_selection.model_copy(update={"encoders": (stored_encoder, default_encoders[1])})
    server.database.update_project(PROJECT_ID, encoder_selection=selection)

    assert create_selector(task_count=10).select()[0] == stored_encoder
    assert create_selector(task_count=10, encoder=IMAGE_ENCODER).select() == default_encoders


def test_is_outdated_detects_new_weights_and_ignores_missing_ones(create_selector, tmp_path):
    (encoder_directory := tmp_path / "encoder").mkdir()
    (weights_path := encoder_directory / "model.safetensors").write_bytes(b"old")
    selector = create_selector(encoder=str(encoder_directory))
    original_encoders = selector.select()

    weights_path.unlink()
    assert (selector.is_outdated(), selector.select()) == (False, original_encoders)
    weights_path.write_bytes(b"newer")
    assert selector.is_outdated()
    assert selector.select() != original_encoders
