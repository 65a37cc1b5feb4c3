import shutil

import pytest

from backend.domain.errors import StorageError
from backend.domain.model_annotations import sign_result
from backend.domain.project import HoldoutStatus, Project, ProjectSettings
from backend.domain.status import ProjectState
from backend.domain.tasks import Annotation, ResultItem, Task
from backend.storage.database import StoredTask

RESULT = (ResultItem(from_name="topic", value={"choices": ["billing"]}),)


@pytest.fixture
def database(directory):
    directory.database.add_project(1)
    return directory.database


def test_add_project_keeps_the_state_and_tasks_of_an_existing_project(directory, database, open_directory):
    stored_task = StoredTask(Task(id=7, data={"text": "'; drop table tasks; \ud800"}), 5)
    database.update_project(1, state=ProjectState.PAUSED)
    database.add_project(1)
    database.save_tasks(1, [stored_task])
    reopened = open_directory(directory.path).database
    assert (reopened.get_project(1).state, list(reopened.list_tasks(1))) == (ProjectState.PAUSED, [stored_task])


def test_update_project_applies_only_in_the_given_state(database):
    database.update_project(1, if_state=ProjectState.PAUSED, reason="ignored")
    database.update_project(1, if_state=ProjectState.ACTIVE, pinned_version=2)
    assert database.list_projects() == [Project(id=1, state=ProjectState.ACTIVE, pinned_version=2)]


def test_list_tasks_puts_annotator_answers_before_skips_and_model_annotations(database):
    annotations_by_task_id = {
        1: (),
        2: (Annotation(was_cancelled=True),),
        3: (Annotation(result=sign_result(RESULT)),),
        4: (Annotation(result=RESULT),),
    }
    for task_id, annotations in annotations_by_task_id.items():
        database.save_tasks(1, [StoredTask(Task(id=task_id, annotations=annotations), None)])
    assert [task.id for task, _ in database.list_tasks(1)] == [1, 2, 3, 4]
    assert [task.id for task, _ in database.list_tasks(1, annotated_first=True)] == [4, 1, 2, 3]


def test_delete_tasks_deletes_their_pre_annotations(database):
    database.save_tasks(1, [StoredTask(Task(id=task_id), None) for task_id in (1, 2)])
    for task_id in (1, 2):
        database.save_pre_annotation(1, task_id, "model", RESULT)
    database.update_task_keys(1, {2: 9})
    database.delete_tasks(1, [1])
    assert list(database.list_tasks(1)) == [StoredTask(Task(id=2), 9)]
    assert database.get_hidden_results(1) == {2: RESULT}


def test_delete_project_data_keeps_only_the_settings_and_other_projects(directory, database):
    settings = ProjectSettings(sampling="Uniform sampling")
    database.add_project(2)
    for project_id in (1, 2):
        database.update_project(project_id, original_settings=settings, pinned_version=1)
        database.save_tasks(project_id, [StoredTask(Task(id=7), 5)])
        database.save_holdout_statuses(project_id, {5: HoldoutStatus.ACTIVE})
    directory.delete_project_data(1)
    assert database.get_project(1) == Project(id=1, state=ProjectState.ACTIVE, original_settings=settings)
    assert (list(database.list_tasks(1)), database.get_holdout_statuses(1)) == ([], {})
    assert (len(list(database.list_tasks(2))), len(database.get_holdout_statuses(2))) == (1, 1)


def test_instance_id_distinguishes_a_copy(directory, open_directory, tmp_path):
    name, inode = directory.instance_id
    assert open_directory(directory.path).instance_id == (name, inode)
    copy = open_directory(shutil.copytree(directory.path, tmp_path / "copy"))
    assert copy.instance_id[0] == name
    assert copy.instance_id[1] != inode


def test_data_directory_reports_a_path_that_cannot_be_created(open_directory, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="--data-dir"):
        open_directory(tmp_path / "file" / "data")
