from functools import partial

import pytest

from backend.domain.errors import UserError
from backend.services import project_actions
from tests.backend.fakes.label_studio import PROJECT_ID
from tests.backend.fakes.sample_data import create_label_config, create_task_data


@pytest.mark.parametrize(
    ("state", "action", "expected_message"),
    [
        ("detached", project_actions.pause_project, "nothing to pause"),
        ("detaching", project_actions.resume_project, "is being detached"),
        ("paused", project_actions.request_fine_tuning, "labelloop resume"),
        ("paused", partial(project_actions.request_holdout_samples, count=1), "labelloop resume"),
        ("active", partial(project_actions.request_holdout_samples, count=0), "between 1 and 10,000; got 0"),
        ("active", partial(project_actions.request_holdout_samples, count=10_001), "between 1 and 10,000"),
        ("active", partial(project_actions.pin_version, number=1), "Version 1 is not kept"),
        ("active", partial(project_actions.map_orphaned_value, value="a", class_name="b"), "not an orphaned value"),
    ],
)
def test_invalid_action_is_refused_and_changes_nothing(server, state, action, expected_message):
    server.database.update_project(PROJECT_ID, state=state)
    project = server.project
    with pytest.raises(UserError, match=expected_message):
        action(server.directory, PROJECT_ID)
    with pytest.raises(UserError, match=r"not attached|between"):
        action(server.directory, PROJECT_ID + 1)
    assert server.project == project


def test_paused_project_makes_no_request_until_resumed(server, label_studio):
    label_studio.import_tasks(create_task_data(4))
    server.start()
    project_actions.pause_project(server.directory, PROJECT_ID)
    label_studio.requests.clear()
    server.answer_queue(1)
    assert (server.status.state, label_studio.requests) == ("paused", [])

    project_actions.resume_project(server.directory, PROJECT_ID)
    server.run_for()
    assert (server.status.state, server.status.reason, server.status.progress.label_count) == ("active", None, 1)


def test_request_fine_tuning_is_refused_under_linear_model(server):
    server.start(model="linear")
    with pytest.raises(UserError, match="`linear`, which is never fine-tuned"):
        project_actions.request_fine_tuning(server.directory, PROJECT_ID)
    assert server.project.fine_tuning_request_count == 0


def test_request_fine_tuning_before_start_under_linear_model_is_not_shown_as_waiting(server):
    project_actions.request_fine_tuning(server.directory, PROJECT_ID)
    server.start(model="linear")
    assert "It is disabled" in server.status.progress.fine_tuning.format_summary()


def test_orphaned_value_is_reported_and_can_be_mapped_and_unmapped(trained_server, label_studio):
    def map_value(class_name):
        project_actions.map_orphaned_value(trained_server.directory, PROJECT_ID, "billing", class_name)
        trained_server.check_settings()

    def get_counts():
        progress = trained_server.status.progress
        orphan_counts = {orphan.value: orphan.annotation_count for orphan in progress.orphaned_values}
        return {count.name: count.label_count for count in progress.class_counts}, orphan_counts

    annotations = label_studio.create_backup().annotations
    label_studio.project["label_config"] = create_label_config(["payments", "shipping"])
    trained_server.check_settings()
    assert get_counts() == ({"payments": 0, "shipping": 5}, {"billing": 5})

    with pytest.raises(UserError, match="'refunds' is not a class"):
        map_value("refunds")
    map_value("payments")
    assert get_counts() == ({"payments": 5, "shipping": 5}, {})
    map_value(None)
    assert get_counts() == ({"payments": 0, "shipping": 5}, {"billing": 5})
    assert label_studio.tables.annotations == annotations
