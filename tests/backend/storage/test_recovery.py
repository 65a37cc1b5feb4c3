import contextlib
import itertools
import random
import shutil
import sqlite3

import pytest

from backend.domain.errors import StorageError, UserError
from backend.domain.project import HoldoutStatus, ProjectSettings
from backend.domain.status import LoopStatus, ModelVersion, ProjectState, Proportion
from backend.domain.tasks import Task
from backend.storage import recovery
from backend.storage.database import StoredTask
from backend.storage.engine import CorruptDatabaseError
from backend.storage.recovery import list_corrupt_files, rebuild_database, write_backup

PAGE_SIZE = 4096
TASK_TEXT = "confidential"
TASK_COUNT = 12
SETTINGS = ProjectSettings(sampling="Uniform sampling", model_version="theirs")
HOLDOUT_STATUSES = dict.fromkeys(range(3), HoldoutStatus.ACTIVE)
VERSION = ModelVersion(
    number=1,
    saved_at="2027-01-01T00:00:00+00:00",
    label_count=10,
    training_label_count=9,
    pool_size=TASK_COUNT,
    config_hash="0",
    run_id=None,
    accuracy=Proportion(value=None, low=0, high=1, sample_size=0),
    change_rate=None,
)


@pytest.fixture
def populated(directory):
    """A data directory with a backup, in which `tasks` has several leaf pages and two tables have overflow pages."""
    database = directory.database
    database.add_project(1, created_at=5)
    status = LoopStatus(error=TASK_TEXT * 700)
    database.update_project(1, original_settings=SETTINGS, claim_prediction_id=3, synced_at=100.0, status=status)
    texts = [TASK_TEXT * 700, *[TASK_TEXT * 70] * (TASK_COUNT - 1)]
    database.save_tasks(1, [StoredTask(Task(id=index, data={"text": text}), index) for index, text in enumerate(texts)])
    database.save_pre_annotation(1, 1, "model", ())
    database.save_holdout_statuses(1, HOLDOUT_STATUSES)
    database.add_model_version(1, VERSION)
    directory.get_project_paths(1).directory.mkdir(parents=True)
    write_backup(directory)
    directory.engine.close_connections()
    return directory


def run_sql(directory, statement):
    with contextlib.closing(sqlite3.connect(directory.engine.path)) as connection, connection:
        return connection.execute(statement).fetchall()


def overwrite_page(path, page_index, content=bytes(PAGE_SIZE)):
    with path.open("r+b") as file:
        file.seek(page_index * PAGE_SIZE)
        file.write(content)


def find_root_page_index(directory, table_name):
    return run_sql(directory, f"select rootpage - 1 from sqlite_schema where name = '{table_name}'")[0][0]


def count_failing_queries(directory, project_id=1):
    """Read every table, and return how many queries raise `CorruptDatabaseError`. Any other error propagates."""
    database, failure_count = directory.database, 0
    for query in (
        database.list_projects,
        lambda: list(database.list_tasks(project_id, annotated_first=True)),
        lambda: database.get_hidden_results(project_id),
        lambda: database.get_holdout_statuses(project_id),
        lambda: database.list_model_versions(project_id),
        lambda: database.save_tasks(project_id, [StoredTask(Task(id=10_000), None)]),
    ):
        # The marker would make the remaining queries fail before they reach the file.
        directory.engine.corruption_marker.unlink(missing_ok=True)
        try:
            query()
        except CorruptDatabaseError:
            assert directory.engine.corruption_marker.exists()
            failure_count += 1
    return failure_count


def list_intact_parts(directory):
    database = directory.database
    project = database.get_project(1)
    is_intact = {
        "settings": (project.original_settings, project.claim_prediction_id, project.created_at) == (SETTINGS, 3, 5),
        "holdout": database.get_holdout_statuses(1) == HOLDOUT_STATUSES,
        "versions": database.list_model_versions(1) == [VERSION],
    }
    return [name for name in is_intact if is_intact[name]]


@pytest.mark.parametrize(
    ("has_backup", "uses_random_bytes", "is_server_running"),
    [
        pytest.param(
            *case, marks=() if case in ((True, True, True), (False, False, False)) else pytest.mark.integration
        )
        for case in itertools.product([True, False], repeat=3)
    ],
)
def test_rebuild_database_recovers_from_any_overwritten_page(
    populated, open_directory, tmp_path, has_backup, uses_random_bytes, is_server_running
):
    if not has_backup:
        populated.engine.backup_path.unlink()
    generator, detected_count = random.Random(0), 0
    page_count = populated.engine.path.stat().st_size // PAGE_SIZE
    for page_index in range(page_count):
        path = shutil.copytree(populated.path, tmp_path / str(page_index))
        server = open_directory(path) if is_server_running else None
        content = generator.randbytes(PAGE_SIZE) if uses_random_bytes else bytes(PAGE_SIZE)
        overwrite_page(path / "state.sqlite", page_index, content)
        command = open_directory(path)
        detected_count += count_failing_queries(command) > 0
        if server:
            with contextlib.suppress(CorruptDatabaseError):
                write_backup(server)

        rebuild_database(server or command)

        assert count_failing_queries(command) == 0, page_index
        assert run_sql(command, "pragma integrity_check") == [("ok",)]
        assert not command.database.get_project(1).synced_at
        # Without a backup, a page other than the schema's costs one table at most.
        assert len(list_intact_parts(command)) >= (3 if has_backup else 2 if page_index else 0), page_index
        command.engine.close_connections()
    assert detected_count > page_count / 2


@pytest.mark.integration
def test_rebuild_database_migrates_a_corrupt_file_of_format_2(copy_released_data, open_directory, tmp_path):
    released_path = copy_released_data("624f77c")
    with contextlib.closing(sqlite3.connect(released_path / "state.sqlite")) as connection:
        (project_count,) = connection.execute("select count(*) from projects").fetchone()
    generator, lossy_page_indices = random.Random(0), []
    page_count = (released_path / "state.sqlite").stat().st_size // PAGE_SIZE
    for page_index in range(1, page_count):
        path = shutil.copytree(released_path, tmp_path / "copy", ignore=shutil.ignore_patterns("*.npy", "runs"))
        overwrite_page(path / "state.sqlite", page_index, generator.randbytes(PAGE_SIZE))
        directory = open_directory(path)
        count_failing_queries(directory, project_id=11)
        rebuild_database(directory)
        projects = directory.database.list_projects()
        assert len(projects) == project_count
        assert not any(count_failing_queries(directory, project.id) for project in projects)
        if not all(project.original_settings for project in projects):
            lossy_page_indices.append(page_index)
        directory.engine.close_connections()
        shutil.rmtree(path)
    # Only the root page of `projects` and one leaf page for each project hold settings.
    assert len(lossy_page_indices) <= 1 + project_count


def test_rebuild_database_detects_format_2_without_its_revision(copy_released_data, open_directory):
    path = copy_released_data("624f77c")
    with contextlib.closing(sqlite3.connect(path / "state.sqlite")) as connection, connection:
        connection.execute("update alembic_version set version_num = '?'")
    directory = open_directory(path)
    with pytest.raises(CorruptDatabaseError):
        directory.database.list_projects()
    rebuild_database(directory)
    assert all(
        project.original_settings and project.encoder_selection for project in directory.database.list_projects()
    )


def test_rebuild_database_keeps_the_tasks_after_an_unreadable_page(populated):
    page_index = populated.engine.path.read_bytes().index(f'{TASK_TEXT}"}}[][]\x06'.encode()) // PAGE_SIZE
    overwrite_page(populated.engine.path, page_index)
    rebuild_database(populated)
    keys = [key for _, key in populated.database.list_tasks(1)]
    assert 6 not in keys
    assert (keys[0], keys[-1]) == (0, TASK_COUNT - 1)


@pytest.mark.parametrize(
    "statement",
    [
        "update projects set state = 'unknown'",
        "update projects set encoder_selection = '{}'",
        "update tasks set annotations = '[1]' where id = 1",
        "update tasks set data = cast(x'22ff22' as text) where id = 1",
        "update pre_annotations set hidden_result = '1'",
        "update holdout_samples set status = 'unknown'",
        "update model_versions set record = '{}'",
    ],
)
def test_rebuild_database_replaces_an_invalid_row(populated, statement):
    run_sql(populated, statement)
    with contextlib.suppress(CorruptDatabaseError):
        write_backup(populated)
    assert count_failing_queries(populated) > 0
    rebuild_database(populated)
    assert count_failing_queries(populated) == 0
    assert list_intact_parts(populated) == ["settings", "holdout", "versions"]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_truncated_or_deleted_database_is_rebuilt_from_the_backup(populated, open_directory, is_deleted):
    populated.engine.path.write_bytes(b"")
    if is_deleted:
        populated.engine.path.unlink()
    directory = open_directory(populated.path)
    write_backup(directory)
    with pytest.raises(CorruptDatabaseError):
        directory.database.list_projects()
    rebuild_database(directory)
    assert list_intact_parts(directory) == ["settings", "holdout", "versions"]


def test_rebuild_database_prefers_a_readable_table_to_the_backup(populated):
    run_sql(populated, "delete from holdout_samples where key > 0")
    populated.database.update_project(1, state=ProjectState.PAUSED)
    populated.engine.close_connections()
    overwrite_page(populated.engine.path, find_root_page_index(populated, "model_versions"))
    rebuild_database(populated)
    assert populated.database.get_holdout_statuses(1) == {0: HoldoutStatus.ACTIVE}
    assert populated.database.get_project(1).state == ProjectState.PAUSED
    assert populated.database.list_model_versions(1) == [VERSION]


@pytest.mark.parametrize("table_name", ["tasks", "projects"])
def test_rebuild_database_distinguishes_synced_from_new_projects(populated, table_name):
    populated.database.add_project(2)
    write_backup(populated)
    populated.engine.close_connections()
    overwrite_page(populated.engine.path, find_root_page_index(populated, table_name))
    rebuild_database(populated)
    assert [project.synced_at for project in populated.database.list_projects()] == [0, None]


def test_open_connection_writes_to_the_rebuilt_database(populated, open_directory):
    command = open_directory(populated.path)
    rebuild_database(populated)
    command.database.update_project(1, pinned_version=1)
    assert populated.database.get_project(1).pinned_version == 1
    (kept_directory,) = list_corrupt_files(populated)
    assert (kept_directory / "state.sqlite").is_file()


def test_failed_rebuild_changes_nothing_and_can_be_repeated(populated, open_directory, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    content = populated.engine.path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(recovery, "_add_lost_projects", fail)
        with pytest.raises(StorageError, match="No space left"):
            rebuild_database(populated)
    assert populated.engine.path.read_bytes() == content
    with pytest.raises(CorruptDatabaseError):
        open_directory(populated.path).database.list_projects()
    rebuild_database(populated)
    assert list_intact_parts(populated) == ["settings", "holdout", "versions"]


def test_rebuild_database_refuses_a_newer_format(populated):
    run_sql(populated, "update alembic_version set version_num = '999'")
    with pytest.raises(UserError, match="newer labelloop"):
        rebuild_database(populated)
    assert run_sql(populated, "select count(*) from tasks") == [(TASK_COUNT,)]


@pytest.mark.parametrize("pragma", ["max_page_count = 1", "query_only = on"], ids=["full", "read-only"])
def test_unwritable_database_raises_storage_error_and_is_not_rebuilt(populated, pragma):
    with populated.engine.begin() as connection:
        connection.exec_driver_sql(f"pragma {pragma}")
    with pytest.raises(StorageError, match="free space and the permissions"):
        populated.database.save_tasks(1, [StoredTask(Task(id=100, data={"text": "a" * 50_000}), None)])
    assert not populated.engine.corruption_marker.exists()
    assert len(list(populated.database.list_tasks(1))) == TASK_COUNT


def test_write_backup_raises_storage_error_if_the_file_cannot_be_written(populated):
    populated.engine.backup_path.unlink()
    populated.engine.backup_path.mkdir()
    with pytest.raises(StorageError, match="free space and the permissions"):
        write_backup(populated)
    assert not populated.engine.corruption_marker.exists()


def test_backup_holds_no_task_text(populated):
    content = populated.engine.backup_path.read_text()
    assert SETTINGS.sampling in content
    assert TASK_TEXT not in content


def test_delete_project_data_leaves_no_task_text_and_nothing_to_restore(populated):
    populated.database.save_tasks(1, [StoredTask(Task(id=100, data={"text": TASK_TEXT}), None)])
    populated.delete_project_data(1)
    files = [path for path in populated.path.rglob("*") if path.is_file()]
    assert [path.name for path in files if TASK_TEXT.encode() in path.read_bytes()] == []
    populated.engine.close_connections()
    overwrite_page(populated.engine.path, 0)
    rebuild_database(populated)
    assert (populated.database.get_holdout_statuses(1), populated.database.list_model_versions(1)) == ({}, [])
    assert populated.database.get_project(1).original_settings == SETTINGS
