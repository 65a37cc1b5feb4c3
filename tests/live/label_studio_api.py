"""Users and projects in a real Label Studio, driven through the REST API that its own pages use."""

import httpx

from tests.live.sample_data import CLASS_NAMES, LABEL_BY_TEXT

QUEUE_MODEL_VERSION = "labelloop-queue"
PASSWORD = "test-password-1"


def build_label_config(class_names=CLASS_NAMES, object_tag="Text"):
    """Return a single-choice config whose control tag is `label` and whose data field is `item`."""
    choices = "".join(f'<Choice value="{name}"/>' for name in class_names)
    control_tag = f'<Choices name="label" toName="item">{choices}</Choices>'
    return f'<View><{object_tag} name="item" value="$item"/>{control_tag}</View>'


def build_result(label):
    """Return the `result` list that selects `label` under the config of `build_label_config`."""
    return [{"from_name": "label", "to_name": "item", "type": "choices", "value": {"choices": [label]}}]


def get_choice(answer):
    """Return the first choice of an annotation or prediction, or None if its `result` is empty."""
    return answer["result"][0]["value"]["choices"][0] if answer["result"] else None


class User:
    """A Label Studio user, authenticated with a legacy token."""

    def __init__(self, url, token):
        self.url, self.token = url, token
        self.http_client = httpx.Client(
            base_url=url, headers={"Authorization": f"Token {token}", "Connection": "close"}, timeout=120
        )

    @classmethod
    def create_account(cls, url, email):
        """Submit the sign-up form with `PASSWORD`, and return the new user."""
        with httpx.Client(base_url=url, timeout=120) as client:
            client.get("/user/signup/")
            form = {"email": email, "password": PASSWORD, "csrfmiddlewaretoken": client.cookies["csrftoken"]}
            assert client.post("/user/signup/", data=form).is_redirect
            return cls(url, client.get("/api/current-user/token").json()["token"])

    def call_api(self, method, path, body=None, **request_options):
        """Send a request, assert that it succeeds, and return the decoded response body."""
        response = self.http_client.request(method, path, json=body, **request_options)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text[:500]}"
        return response.json() if response.content else None

    def get_next_task(self, project):
        return self.call_api("GET", f"/api/projects/{project.id}/next/")

    def submit_annotation(self, task, label, **fields):
        """Annotate `task`. As in the labelling screen, `parent_prediction` is the prediction that was displayed."""
        predictions = task.get("predictions") or [{"id": None}]
        body = {"result": build_result(label), "parent_prediction": predictions[0]["id"], **fields}
        return self.call_api("POST", f"/api/tasks/{task['id']}/annotations/", body)

    def annotate_tasks(self, tasks, label_by_text=LABEL_BY_TEXT):
        """Annotate `tasks` with their true labels."""
        for task in tasks:
            self.submit_annotation(task, label_by_text[task["data"]["item"]])

    def annotate_next_tasks(self, project, count=1, label_by_text=LABEL_BY_TEXT):
        """Annotate the next `count` tasks with their true labels, and return the tasks."""
        tasks = []
        for _ in range(count):
            task = self.get_next_task(project)
            self.annotate_tasks([task], label_by_text)
            tasks.append(task)
        return tasks


class Project:
    """A new Label Studio project, with one task for each of `items`."""

    def __init__(self, owner, items=LABEL_BY_TEXT, label_config=None):
        self.owner = owner
        body = {"title": "Test", "label_config": label_config or build_label_config()}
        self.id = owner.call_api("POST", "/api/projects/", body)["id"]
        self.api_path = f"/api/projects/{self.id}/"
        if items:
            self.import_items(items)

    def import_items(self, items):
        self.owner.call_api("POST", f"{self.api_path}import", [{"data": {"item": item}} for item in items])

    def get_settings(self):
        return self.owner.call_api("GET", self.api_path)

    def update_settings(self, **settings):
        self.owner.call_api("PATCH", self.api_path, settings)

    def connect_ml_backend(self, server, **fields):
        """Register `server.url` as the project's ML backend, and return Label Studio's record of it."""
        body = {"project": self.id, "url": server.url, "title": "loop", **fields}
        return self.owner.call_api("POST", "/api/ml/", body)

    def get_tasks(self):
        """Return every task with its annotations and predictions, sorted by id."""
        query = {"project": self.id, "fields": "all", "page_size": 10_000, "resolve_uri": "false"}
        return sorted(self.owner.call_api("GET", "/api/tasks/", params=query)["tasks"], key=lambda task: task["id"])

    def get_queue(self):
        """Return the unannotated tasks in labelloop's order, each with its prediction under `queue_prediction`."""
        queued_tasks = [
            {**task, "queue_prediction": prediction}
            for task in self.get_tasks()
            for prediction in task["predictions"]
            if prediction["model_version"] == QUEUE_MODEL_VERSION and not task["annotations"]
        ]
        return sorted(queued_tasks, key=lambda task: task["queue_prediction"]["score"])


def open_project_in_browser(page, project):
    """Log in as the first annotator, and open the project's Data Manager."""
    page.goto(f"{project.owner.url}/user/login/?next=/projects/{project.id}/data")
    page.fill("[name=email]", "annotator0@example.com")
    page.fill("[name=password]", PASSWORD)
    page.press("[name=password]", "Enter")
