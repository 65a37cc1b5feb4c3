"""The dashboard's pages, rendered from stored statuses."""

import html
import re

import pytest

from backend.domain import status

MARKUP = "\"><script>alert('x')</script>"
PROPORTION = status.Proportion(value=0.9, low=0.555, high=0.997, sample_size=10)
EMPTY_PROPORTION = status.Proportion(value=None, low=0, high=1, sample_size=0)


def add_markup(text):
    return f"{text}{MARKUP}"


TAG_NAME, CLASS_NAME, ORPHANED_VALUE = map(add_markup, ("tag", "class", "orphan"))
PROGRESS = status.ProgressStatus(
    task_count=1200,
    distinct_count=1100,
    embedded_count=1000,
    label_count=45,
    model_annotated_count=5,
    waiting_count=1150,
    class_counts=(
        status.ClassCount(tag=TAG_NAME, name=CLASS_NAME, label_count=45),
        status.ClassCount(tag="other tag", name="other class", label_count=0),
    ),
    queue_length=20,
    encoder_names=("org/name",),
    fine_tuning=status.FineTuningStatus(
        is_running=False, is_requested=False, run_count=0, last_run=None, model_share=0
    ),
    unreadable_count=0,
    unreadable_tasks=(),
    round_count=0,
    model_name=None,
    learned_label_count=0,
)
QUALITY = status.QualityStatus(
    accuracy=status.Accuracy(
        **dict(PROPORTION),
        tags=tuple(
            status.TagAccuracy(
                **dict(PROPORTION),
                tag=count.tag,
                classes=(status.ClassAccuracy(name=count.name, recall=PROPORTION, precision=EMPTY_PROPORTION),),
            )
            for count in PROGRESS.class_counts
        ),
    ),
    agreement=status.Agreement(displayed=PROPORTION, hidden=EMPTY_PROPORTION),
    label_issues=(
        status.LabelIssueStatus(
            task_id=7,
            tag=TAG_NAME,
            given_classes=[add_markup("given")],
            predicted_classes=[],
            score=0.8,
            excerpt=add_markup("excerpt"),
        ),
    ),
    versions=tuple(
        status.ModelVersion(
            number=number,
            saved_at="2027-01-01T00:00:00Z",
            label_count=20 * number,
            training_label_count=18 * number,
            pool_size=1100,
            config_hash="abc",
            run_id=None,
            accuracy=accuracy,
            change_rate=change_rate,
        )
        for number, accuracy, change_rate in ((1, EMPTY_PROPORTION, None), (2, PROPORTION, 0.125))
    ),
    advice=status.Advice(should_stop=False, reason=add_markup("advice")),
    holdout=status.HoldoutCounts(answered_count=10, pending_count=2),
)
FULL_STATUS = status.LoopStatus(
    error=add_markup("error"),
    connection=status.ConnectionStatus(
        title=add_markup("title"),
        url=add_markup("http://label-studio.invalid/"),
        is_pre_labelling_enabled=False,
        worker_counts={"embed": 1, "train": 2},
        notes=(add_markup("note"),),
    ),
    progress=PROGRESS.model_copy(
        update={
            "orphaned_values": (status.OrphanedValue(tag=TAG_NAME, value=ORPHANED_VALUE, annotation_count=3),),
            "unreadable_count": 1,
            "unreadable_tasks": (status.UnreadableTask(task_id=9, cause=add_markup("cause")),),
        }
    ),
    quality=QUALITY,
)


@pytest.fixture
def render_pages(manager, client):
    def store_and_render(loop_status):
        """Store `loop_status` for project 1, and return the index page and the project page, unescaped."""
        manager.context.database.add_project(1)
        manager.context.database.update_project(1, status=loop_status, value_mappings={})
        responses = [client.get("/"), client.get("/projects/1")]
        for response in responses:
            assert response.status_code == 200
            assert "<script" not in response.text
            assert "None" not in response.text.replace("None so far", "")
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        return [html.unescape(response.text) for response in responses]

    return store_and_render


def test_project_page_links_empty_answers(render_pages):
    empty_answers = (status.EmptyAnswer(task_id=31, tag=TAG_NAME),)
    progress = PROGRESS.model_copy(update={"empty_answer_task_count": 1, "empty_answers": empty_answers})
    _, project_page = render_pages(FULL_STATUS.model_copy(update={"progress": progress}))
    assert f'?task=31">Task 31</a> ({TAG_NAME})' in project_page


def test_pages_render_status_without_sections(render_pages):
    index_page, project_page = render_pages(status.LoopStatus())
    assert "Project 1" in index_page
    assert "Project 1" in project_page
    assert "Learning curve" not in project_page


def test_pages_render_status_with_only_progress(render_pages):
    index_page, project_page = render_pages(status.LoopStatus(progress=PROGRESS))
    assert "Accuracy:" not in index_page
    for expected_text in ("1,150 of 1,200 tasks wait", "1,000 of 1,100 embedded", "no model yet", CLASS_NAME):
        assert expected_text in project_page
    assert "1/map" not in project_page
    assert "<svg" not in project_page


def test_pages_render_full_status_with_markup_escaped(render_pages):
    index_page, project_page = render_pages(FULL_STATUS)
    assert "45 labels in 1,200 tasks. Accuracy: 90.0% (55.5% to 99.7%, of 10)" in index_page
    for field_name in ("title", "error", "advice"):
        assert add_markup(field_name) in index_page
    for field_name in ("title", "error", "advice", "note", "tag", "class", "orphan", "given", "excerpt", "cause"):
        assert add_markup(field_name) in project_page
    for expected_text in ("pre-labelling is off", "in 3 annotations", "1 to embed, 2 to train", "12.5%"):
        assert expected_text in project_page
    assert project_page.count("<circle") == 1


def test_map_form_stores_mapping_only_with_csrf_token(render_pages, manager, client):
    render_pages(FULL_STATUS)
    form_markup = re.search(r'action="1/map">(.*?)</form>', client.get("/projects/1").text, re.DOTALL)[1]
    form = {name: html.unescape(value) for name, value in re.findall(r'name="(\w+)" value="([^"]*)"', form_markup)}
    assert list(map(html.unescape, re.findall(r'<option value="([^"]+)"', form_markup))) == [CLASS_NAME]
    form["class"] = CLASS_NAME
    assert client.post("/projects/1/map", data=form | {"token": "stale"}).status_code == 403
    assert manager.context.database.get_project(1).value_mappings == {}
    response = client.post("/projects/1/map", data=form)
    assert (response.status_code, response.location) == (303, "../1")
    assert manager.context.database.get_project(1).value_mappings == {TAG_NAME: {ORPHANED_VALUE: CLASS_NAME}}
    project_page = client.get("/projects/1").text
    assert "now count as" in project_page
    assert "<script" not in project_page


def test_unknown_project_returns_not_found(client):
    assert client.get("/projects/2").status_code == 404
