"""Saving model versions, and serving a pinned one."""

from backend.orchestration import model_registry
from backend.services.project_actions import list_pinnable_versions, pin_version
from tests.backend.fakes.label_studio import PROJECT_ID
from tests.backend.fakes.sample_data import CLASS_NAMES, create_label_config, get_selected_classes


def test_versions_are_saved_every_ten_labels_and_pinned_file_is_retained(trained_server, monkeypatch):
    monkeypatch.setattr(model_registry, "RETAINED_FILE_COUNT", 1)
    pin_version(trained_server.directory, PROJECT_ID, 1)
    trained_server.answer_queue(9)
    assert len(trained_server.status.quality.versions) == 1

    trained_server.answer_queue(1)
    trained_server.answer_queue(10)
    versions = trained_server.status.quality.versions
    assert [(each.training_label_count, each.has_file) for each in versions] == [(10, True), (20, False), (30, True)]
    assert [version.number for version in list_pinnable_versions(trained_server.directory, PROJECT_ID)] == [1, 3]


def test_pinned_version_is_served_until_unpinned(trained_server, label_studio):
    def list_correctness():
        return [
            get_selected_classes(label_studio.get_pre_annotation(task_id)) == [label_studio.get_true_class(task_id)]
            for task_id in label_studio.get_queue()
        ]

    pin_version(trained_server.directory, PROJECT_ID, 1)
    for task_id in range(1, 21):
        (wrong_class,) = set(CLASS_NAMES) - {label_studio.get_true_class(task_id)}
        label_studio.annotate(task_id, wrong_class, ground_truth=True)
    # These answers contradict the pinned model, so its calibrated probabilities are low.
    trained_server.start(min_probability=0)
    assert trained_server.status.progress.model_name == "version 1 (pinned), 10 labels"
    assert list_correctness() == [True] * 10

    pin_version(trained_server.directory, PROJECT_ID, None)
    trained_server.run_for(0.75)
    assert trained_server.status.progress.model_name == "20 labels"
    assert list_correctness() == [False] * 10


def test_pinned_version_of_other_config_is_reported_and_not_served(trained_server, label_studio):
    pin_version(trained_server.directory, PROJECT_ID, 1)
    label_studio.project["label_config"] = create_label_config([*CLASS_NAMES, "returns"])
    trained_server.check_settings()

    assert "Version 1 is pinned, but the latest model is served" in trained_server.status.error
    assert trained_server.status.progress.model_name == "10 labels"
