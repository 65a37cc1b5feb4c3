import contextlib
import json
import sqlite3

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from backend.domain.errors import CorruptFileError, StorageError, UserError
from backend.domain.fields import InputField
from backend.domain.project import HoldoutStatus
from backend.domain.status import LoopStatus
from backend.domain.tasks import Task
from backend.storage.embedding_cache import EmbeddingCache
from backend.storage.engine import FORMAT_REVISION, Engine
from backend.storage.migrations import legacy_keys
from backend.storage.schema import metadata


def run_sql(path, statement, parameters=()):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def create_format_1_database(data_path, **json_columns):
    """Create a database of format 1 with project 1, and return its path."""
    engine = Engine(data_path)
    engine.migrate("1")
    engine.close_connections()
    values = {name: json.dumps(json_columns.get(name, {})) for name in ("overrides", "learned", "status")}
    run_sql(
        engine.path,
        "insert into projects (id, state, created, train_requests, check_requests, looks, overrides, learned, status) "
        "values (1, 'active', 5, 0, 3, '[]', :overrides, :learned, :status)",
        values,
    )
    return engine.path


def dump_directory(directory):
    """Return every row of the state database and of the embedding caches."""
    caches = sorted(directory.path.glob("projects/*/vectors.sqlite"))
    tables = [run_sql(directory.engine.path, f"select * from {name}") for name in metadata.tables]
    return tables, [set(run_sql(path, "select * from vectors")) for path in caches]


@pytest.mark.parametrize("initial_revision", ["1", FORMAT_REVISION])
def test_migrate_builds_exactly_the_schema(tmp_path, initial_revision):
    engine = Engine(tmp_path)
    engine.migrate(initial_revision)
    engine.migrate()
    with engine.begin() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == FORMAT_REVISION
    engine.close_connections()


def test_migrate_keeps_the_rows_of_format_1(tmp_path, open_directory):
    path = create_format_1_database(tmp_path, overrides={"query": "margin"})
    run_sql(path, """insert into tasks values (1, 7, '{"text": "a"}', '[]', 0, '[]')""")
    run_sql(path, "insert into checks values (1, 9, 'held')")
    database = open_directory(tmp_path).database
    project = database.get_project(1)
    assert (project.created_at, project.holdout_request_count, project.fulfilled_holdout_request_count) == (5, 3, 1)
    assert json.loads(project.extra_params) == {"query": "margin"}
    assert [task for task, _ in database.list_tasks(1)] == [Task(id=7, data={"text": "a"})]
    assert database.get_holdout_statuses(1) == {9: HoldoutStatus.ACTIVE}
    assert run_sql(path, "select version_num from alembic_version") == [(FORMAT_REVISION,)]


def test_migrate_drops_incomplete_values_that_the_server_recomputes(tmp_path, open_directory):
    learned = {"run": {"runs": 1}, "choice": {"basis": "1"}}
    create_format_1_database(tmp_path, learned=learned, status={"error": "Timeout.", "tasks": 3})
    project = open_directory(tmp_path).database.get_project(1)
    assert (project.fine_tuning_run, project.encoder_selection) == (None, None)
    assert project.status == LoopStatus(error="Timeout.")


def test_migrate_stores_each_status_key_once(copy_released_data, open_directory):
    directory = open_directory(copy_released_data("624f77c"))
    stored_statuses = run_sql(directory.engine.path, "select status from projects order by id")
    expected_statuses = [each.status.model_dump_json(exclude_unset=True) for each in directory.database.list_projects()]
    assert [json.loads(status) for (status,) in stored_statuses] == list(map(json.loads, expected_statuses))


def test_migrate_can_be_repeated_after_an_interruption(copy_released_data, open_directory, monkeypatch, tmp_path):
    expected = dump_directory(open_directory(copy_released_data("6bed71e").rename(tmp_path / "uninterrupted")))
    data_path = copy_released_data("6bed71e")
    last_cache_path = data_path / "projects" / "10" / "vectors.sqlite"
    upgrade_embedding_cache = legacy_keys.upgrade_embedding_cache

    def upgrade_and_fail(cache_path, key_pairs):
        upgrade_embedding_cache(cache_path, key_pairs)
        if cache_path == last_cache_path:
            raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(legacy_keys, "upgrade_embedding_cache", upgrade_and_fail)
        with pytest.raises(StorageError, match="No space left"):
            open_directory(data_path)
    assert run_sql(data_path / "state.sqlite", "select version_num, count(*) from alembic_version, checks")[0][0] == "1"
    assert dump_directory(open_directory(data_path)) == expected


def test_migrate_refuses_a_newer_format(directory, open_directory):
    run_sql(directory.engine.path, "update alembic_version set version_num = '999'")
    with pytest.raises(UserError, match="newer labelloop"):
        open_directory(directory.path)
    assert not directory.engine.corruption_marker.exists()


def test_upgrade_embedding_cache_keeps_format_1_and_adds_checksums(tmp_path):
    path = tmp_path / "vectors.sqlite"
    run_sql(path, "create table vectors (view text, key integer, vector blob, primary key (view, key))")
    run_sql(path, "insert into vectors values ('output', 1, ?)", [np.float16([1, 2]).tobytes()])
    legacy_keys.upgrade_embedding_cache(path, [(1, 3)])
    with contextlib.closing(EmbeddingCache(path)) as cache:
        cache.add_embeddings("output", [2], np.array([[123, 456]]))
        np.testing.assert_array_equal(cache.get_embeddings("output", [1, 2, 3]), [[1, 2], [123, 456], [1, 2]])
    path.write_bytes(path.read_bytes().replace(np.float16([123, 456]).tobytes(), np.float16([123, 457]).tobytes()))
    with pytest.raises(CorruptFileError):
        EmbeddingCache(path).get_embeddings("output", [2])
    with contextlib.closing(EmbeddingCache(path)) as cache:
        assert not cache.get_keys("output")


def test_compute_legacy_keys_ignores_whitespace_but_not_case():
    def compute_keys(text):
        return legacy_keys.compute_legacy_keys(Task(id=1, data={"text": text}), [InputField("text", "text")], set())

    assert compute_keys("a  b\n")[0] == compute_keys("a b")[0] != compute_keys("A b")[0]
    assert compute_keys("a  b\n")[1] != compute_keys("a b")[1]
