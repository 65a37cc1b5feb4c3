"""Label configs, tasks and results. The first word of a task's text is its class."""

CLASS_NAMES = ("billing", "shipping")


def create_label_config(class_names=CLASS_NAMES, displayed_tags=""):
    """Return a config with one text and one Choices tag. `displayed_tags` is further XML."""
    choices = "".join(f'<Choice value="{name}"/>' for name in class_names)
    return (
        f'<View>{displayed_tags}<Text name="text" value="$text"/>'
        f'<Choices name="topic" toName="text">{choices}</Choices></View>'
    )


def create_task_data(count, first_number=0):
    """Return the data of `count` distinct tasks, whose classes alternate."""
    numbers = range(first_number, first_number + count)
    return [{"text": f"{CLASS_NAMES[number % 2]} message {number}"} for number in numbers]


def create_result(class_name):
    return [{"from_name": "topic", "to_name": "text", "type": "choices", "value": {"choices": [class_name]}}]


def get_true_class(text):
    return text.split()[0]


def get_selected_classes(result):
    return [name for item in result for name in item["value"]["choices"]]
