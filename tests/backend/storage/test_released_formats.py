"""The data directories and exported models of every release open whole, and predict the same."""

import contextlib
import json
import shutil
import sqlite3
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest

from backend.annotation_types.project_model import ProjectModel
from backend.annotation_types.registry import parse_label_config
from backend.domain.clock import SYSTEM_CLOCK
from backend.domain.control_tag import get_class_names
from backend.domain.encoders import ImageInputSize
from backend.domain.label_config import hash_tag_classes
from backend.domain.options import Options
from backend.domain.project import HoldoutStatus, ProjectSettings
from backend.domain.tasks import Task
from backend.evaluation.holdout import HoldoutSampler
from backend.features.embedding_store import EmbeddingStore
from backend.orchestration.encoder_selector import EncoderSelector
from backend.services.status_report import get_status
from backend.storage.data_directory import DataDirectory
from backend.storage.embedding_cache import EmbeddingCache
from backend.task_sync.task_synchronizer import TaskSynchronizer

RELEASES = ("6bed71e", "624f77c", "6bed71e-then-624f77c")
PROJECT_NAMES = ("text", "hypertext", "two_fields", "images", "local_encoder")
SERVER_OPTIONS = Options(encoder="local/tiny-bert", model="linear")
HOLDOUT_STATUS_BY_OLD_NAME = {
    "held": HoldoutStatus.ACTIVE,
    "spent": HoldoutStatus.CONSUMED,
    "retired": HoldoutStatus.RETIRED,
}
# The keys that `status --json` has gained or now always has.
ADDED_STATUS_KEYS = {"notes", "enabled", "orphaned_values", "accepted_share", "class_entropy", "pseudo_labels", "steps"}
ADDED_STATUS_KEYS |= {"tasks_with_empty_answers", "empty_answers"}


@pytest.fixture(scope="module", params=RELEASES)
def release(request, released_files, tmp_path_factory):
    """A migrated data directory, with the rows that its `projects` table had before."""
    files = released_files / request.param
    original_path, path = (
        shutil.copytree(files / "data", tmp_path_factory.mktemp("release") / "data") for _ in range(2)
    )
    with contextlib.closing(sqlite3.connect(original_path / "state.sqlite")) as connection:
        connection.row_factory = sqlite3.Row
        original_rows = {row["id"]: dict(row) for row in connection.execute("select * from projects")}
    directory = DataDirectory(path)
    yield SimpleNamespace(name=request.param, files=files, directory=directory, original_rows=original_rows)
    directory.engine.close_connections()


@pytest.fixture(scope="module", params=PROJECT_NAMES)
def loaded(request, release):
    """A project of a release, loaded as the server loads it."""
    files, database = release.files / "projects" / request.param, release.directory.database
    expected = json.loads((files / "expected.json").read_text())
    project = database.get_project(expected["project_id"])
    config = parse_label_config((files / "label_config.xml").read_text())
    synchronizer = TaskSynchronizer(None, database, project, config, SYSTEM_CLOCK)
    index, paths = synchronizer.index, release.directory.get_project_paths(project.id)
    # Python 3.11 read an unterminated comment as text. A browser displays nothing for it, so it has no content now.
    old_contents = expected["contents"] or {}
    invisible_task_ids = {int(task_id) for task_id, text in old_contents.items() if text.startswith("< !--")}
    assert {task_id for task_id in invisible_task_ids if index.entries[task_id].key} == set()
    status = json.loads((release.files / "status.json").read_text())
    with contextlib.closing(EmbeddingCache(paths.embedding_cache)) as cache:
        yield SimpleNamespace(
            files=files,
            expected=expected,
            expected_status=next(each for each in status["projects"] if each["id"] == project.id),
            original_row=release.original_rows[project.id],
            database=database,
            project=project,
            config=config,
            synchronizer=synchronizer,
            index=index,
            paths=paths,
            store=EmbeddingStore(cache, lambda key, i: index.field_keys[key][i], config.modalities),
            keys={task_id: entry.key for task_id, entry in index.entries.items()},
            invisible_task_ids=invisible_task_ids,
            old_keys={int(task_id): key for task_id, key in expected["content_keys"].items() if key is not None},
            sampler=HoldoutSampler(project.created_at, database.get_holdout_statuses(project.id)),
        )


def get_old_keys(loaded, task_ids):
    return {loaded.old_keys[task_id] for task_id in task_ids}


def load_models(loaded):
    """Yield each model of the project with its expected values."""
    for name, expected in loaded.expected["models"].items():
        path = loaded.paths.latest_model if name == "latest" else loaded.paths.get_version_path(int(name))
        yield ProjectModel.load(path), expected


def list_comparable_task_ids(loaded):
    """Return the tasks that have content, except those that now share the embeddings of a different earlier task."""
    old_key_by_field_key = {}
    return [
        task_id
        for task_id, old_key in sorted(loaded.old_keys.items())
        if task_id not in loaded.invisible_task_ids
        and old_key_by_field_key.setdefault(loaded.index.entries[task_id].field_keys[0], old_key) == old_key
    ]


def select_expected_keys(actual, expected):
    """Return `actual` without those of `ADDED_STATUS_KEYS` that `expected` lacks, at any depth."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {
            key: select_expected_keys(value, expected.get(key))
            for key, value in actual.items()
            if key in expected or key not in ADDED_STATUS_KEYS
        }
    if isinstance(actual, list) and isinstance(expected, list):
        return [select_expected_keys(*pair) for pair in zip(actual, expected, strict=True)]
    return actual


def test_get_status_returns_the_released_output(release):
    expected = json.loads((release.files / "status.json").read_text())
    actual = get_status(release.directory).model_dump(mode="json") | {"data_dir": "data"}
    assert select_expected_keys(actual, expected) == expected


def test_project_keeps_its_settings_and_counters(loaded):
    project, row = loaded.project, loaded.original_row
    assert project.original_settings == ProjectSettings(**json.loads(row["original"]))
    assert project.original_settings.sampling
    assert project.extra_params == json.loads(row["overrides"] or "null")
    assert project.pinned_version == loaded.expected["pinned_version"]
    assert (project.state, project.created_at, project.synced_at) == (row["state"], row["created"], row["synced_at"])
    assert project.claim_prediction_id == row["claimed"]
    assert project.evaluation_hashes == tuple(json.loads(row["looks"]))
    assert project.fine_tuning_request_count == row["train_requests"]
    assert project.holdout_request_count == project.fulfilled_holdout_request_count == row["check_requests"]


def test_versions_keep_their_figures_and_stay_comparable(loaded):
    config_hash = hash_tag_classes({tag.name: tag.class_names for tag in loaded.config.control_tags})
    expected_by_number = {each["version"]: each | {"form": config_hash} for each in loaded.expected_status["versions"]}
    versions = loaded.database.list_model_versions(loaded.project.id)
    actual_by_number = {version.number: version.model_dump(mode="json") for version in versions}
    assert {str(number) for number in actual_by_number} == loaded.expected["models"].keys() - {"latest"}
    assert {number: actual_by_number[number] for number in expected_by_number} == expected_by_number
    assert {version.config_hash for version in versions} == {config_hash}


def test_tasks_keep_their_labels(loaded):
    index, expected = loaded.index, loaded.expected
    assert index.answered_ids == set(expected["annotator_task_ids"])
    assert index.model_annotated_ids == set(expected["model_annotated_task_ids"])
    assert index.labels.keys() == get_old_keys(loaded, set(expected["labelled_task_ids"]) - loaded.invisible_task_ids)
    for task_id in expected["annotator_task_ids"]:
        votes = zip(loaded.config.control_tags, index.entries[task_id].votes, strict=True)
        answers = [(tag, tag.aggregate_votes(tag_votes)) for tag, tag_votes in votes]
        assert {tag.name: get_class_names(tag, answer) for tag, answer in answers} == expected["labels"][str(task_id)]


def test_answered_tasks_keep_their_keys_and_no_key_is_lost(loaded):
    for task_id in set(loaded.expected["annotator_task_ids"]) - loaded.invisible_task_ids:
        assert loaded.keys[task_id] == loaded.old_keys[task_id]
    assert (
        get_old_keys(loaded, loaded.old_keys.keys() - loaded.invisible_task_ids) <= loaded.index.task_ids_by_key.keys()
    )


def test_label_studio_tasks_get_the_stored_keys(loaded):
    for fields in json.loads((loaded.files / "label_studio_tasks.json").read_text()):
        if (key := loaded.keys[fields["id"]]) is not None:
            assert loaded.synchronizer.key_registry.look_up(Task.model_validate(fields)) == key


def test_holdout_samples_keep_their_statuses_and_the_accuracy_sample(loaded):
    sampler, index, expected = loaded.sampler, loaded.index, loaded.expected
    assert sampler.statuses == {
        loaded.old_keys[int(task_id)]: HOLDOUT_STATUS_BY_OLD_NAME[name] for task_id, name in expected["checks"].items()
    }
    assert sampler.filter_active(index.unlabelled_keys) == get_old_keys(loaded, expected["pending_check_task_ids"])
    # Tasks that are no longer duplicates join the pool, as an import would.
    previous_pool = index.unlabelled_keys & set(loaded.old_keys.values())
    sample_keys = sampler.select_unbiased(sampler.filter_active(index.labels), previous_pool)
    assert set(sample_keys) == get_old_keys(loaded, expected["accuracy_sample_task_ids"])


def test_encoder_selection_is_current(loaded, release, released_files, monkeypatch):
    monkeypatch.chdir(released_files)
    options = SERVER_OPTIONS.apply_extra_params(loaded.project.extra_params)
    selector = EncoderSelector(loaded.database, loaded.project, loaded.config, options, loaded.index, loader=None)
    assert not selector.is_outdated()
    encoders = selector.select()
    assert [encoder.name for encoder in encoders] == loaded.expected_status["encoders"]
    expected_size = None
    if loaded.config.modality == "image":
        side, thumbnail_side = (224, 224) if release.name == "624f77c" else (196, 56)
        expected_size = ImageInputSize(side=side, thumbnail_side=thumbnail_side)
    assert encoders[0].input_size == expected_size
    for model, _ in load_models(loaded):
        assert model.pipeline.encoders == encoders
        assert model.fits_config(loaded.config)


def test_fine_tuning_run_stays_in_use(loaded):
    run, expected_status = loaded.project.fine_tuning_run, loaded.expected_status["deep"]
    assert (run.run_count if run else 0) == expected_status["runs"]
    if run:
        tag, options = loaded.config.control_tags[0], SERVER_OPTIONS.apply_extra_params(loaded.project.extra_params)
        assert run.report.model_dump(exclude_unset=True) == expected_status["last"]
        assert set(run.training_keys) == get_old_keys(loaded, loaded.expected["run_trained_on_task_ids"])
        assert (run.tag_name, run.class_names) == (tag.name, tag.class_names)
        assert run.options == options.get_fine_tuning_options()
        assert run.request_count == loaded.project.fine_tuning_request_count
        assert run.encoder.with_run(None) == loaded.project.encoder_selection.encoders[0]
        assert loaded.paths.has_weights(run.encoder.run_id)


def test_no_primary_input_needs_embedding_again(loaded):
    keys = list(loaded.index.task_ids_by_key)
    is_embedded = loaded.store.create_embedded_check(loaded.project.encoder_selection.encoders)
    assert all(is_embedded(loaded.store.get_field_key(key, 0)) for key in keys)


def test_models_predict_the_same_from_cached_embeddings(loaded):
    comparable_task_ids = list_comparable_task_ids(loaded)
    assert len(loaded.old_keys) - len(comparable_task_ids) <= (4 if loaded.files.name == "hypertext" else 0)
    for model, expected in load_models(loaded):
        assert model.pipeline.run_id == expected["run"]
        assert [each.label_count for each in model.models] == expected["label_counts"]
        assert model.training_keys == get_old_keys(loaded, expected["trained_on_task_ids"])
        for tag_index, tag in enumerate(model.tags):
            expected_by_task_id = expected["probabilities"][tag.name]
            task_ids = [task_id for task_id in comparable_task_ids if task_id not in expected["uncached_task_ids"]]
            keys = [loaded.keys[task_id] for task_id in task_ids]
            predictions = model.predict(loaded.store.get_embeddings, keys)
            np.testing.assert_allclose(
                [predictions[key][tag_index].class_probabilities for key in keys],
                [expected_by_task_id[str(task_id)] for task_id in task_ids],
                atol=1e-5,
            )


@pytest.mark.integration
@pytest.mark.parametrize("release_name", RELEASES[:2])
@pytest.mark.parametrize("project_name", ["text", "two_fields", "images"])
def test_predict_files_matches_the_released_output(released_files, monkeypatch, release_name, project_name):
    import huggingface_hub.constants

    from backend.jobs.executor import InProcessExecutor
    from backend.services.finalization import predict_files

    monkeypatch.chdir(released_files)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(released_files / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    files = released_files / release_name / "projects" / project_name
    inputs = sorted((released_files / "inputs").glob("*.png" if project_name == "images" else "*.csv"))
    outputs = predict_files(files / "model", inputs, None, InProcessExecutor())
    expected_rows = map(json.loads, (files / "predictions.jsonl").read_text().splitlines())
    for (item, prediction), expected in zip(outputs, expected_rows, strict=True):
        source = {"file": str(released_files / expected["file"])} if "file" in expected else {"text": expected["text"]}
        assert item.source == source
        assert asdict(prediction) == {
            "tag": expected["tag"],
            "label": expected["label"],
            "probability": pytest.approx(expected["probability"], abs=3e-4),
            "probabilities": pytest.approx(expected["probabilities"], abs=3e-4),
        }
