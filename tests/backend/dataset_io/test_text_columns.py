import json

import pytest

from backend.dataset_io import read_examples
from backend.domain.errors import UserError

NESTED_RECORD = {"doc": {"body": "a"}, "chat": [{"text": "b"}], "meta.title": "c", "label": "x"}


@pytest.fixture
def read_content(tmp_path):
    def write_and_read_file(content, *text_columns):
        (path := tmp_path / "examples").write_text(content)
        return read_examples(path, text_columns)

    return write_and_read_file


def test_read_examples_returns_tuples_in_requested_order(read_content):
    examples = read_content("Title\nPremise,Second Part,label\na,b,x\nc,,y\n,d,\n", "second_part", "premise")
    assert examples.items == [("b", "a"), ("", "c"), ("d", "")]
    assert examples.labels == ["x", "y", None]
    assert examples.text_columns == ("Second Part", "Premise")


def test_read_examples_returns_name_of_detected_column(read_content):
    examples = read_content("Message,label\na,x\n")
    assert (examples.items, examples.text_columns) == (["a"], ("Message",))


@pytest.mark.parametrize("record", [NESTED_RECORD, {"data": NESTED_RECORD}], ids=["record", "task"])
def test_read_examples_resolves_nested_paths(read_content, record):
    examples = read_content(json.dumps([record]), "doc.body", "chat[0].text", "meta.title")
    assert examples.items == [("a", "b", "c")]
    assert examples.text_columns == ("doc.body", "chat[0].text", "meta.title")


@pytest.mark.parametrize(
    ("content", "text_columns", "expected_message"),
    [
        ("a,b,label\n,,x\n", ["a", "b"], "Line 2 has a label but no 'a' or 'b'"),
        ("a,b,label\nc,d,x\n", ["a", "e"], "no text column named 'e'"),
        ("a,b,label\nc,d,x\n", ["a", "A"], "'a' more than once"),
        ("premise,hypothesis,label\nc,d,x\n", [], "repeat --text-column"),
        ("text,query,label\na,b,x\nc,d,y\n", [], "any of 'text', 'query'.*repeat --text-column"),
        ("question,reply,label\na,It is red.,x\nb,It is blue.,y\n", [], "any of 'question', 'reply'"),
        ("question,reply,label\na,这是红色的汽车,x\nb,这是蓝色的汽车,y\n", [], "any of 'question', 'reply'"),
        (json.dumps([NESTED_RECORD]), ["doc.title", "doc.body"], r"No row has a value at 'doc\.title'"),
        (json.dumps([NESTED_RECORD]), ["doc"], r"such as 'doc\.body'"),
    ],
)
def test_read_examples_reports_invalid_text_columns(read_content, content, text_columns, expected_message):
    with pytest.raises(UserError, match=expected_message):
        read_content(content, *text_columns)


def test_read_examples_ignores_metadata_columns(read_content):
    content = (
        "text,author,date,source,comment,label\n"
        "a,Ann Lee,5 Jan 2024,from the web form,,card has not arrived\n"
        "b,Bo Kim,6 Jan 2024,from the web form,check this one again,card is not working\n"
    )
    assert read_content(content).items == ["a", "b"]


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/1/note.txt",
        "/data/local-files/?d=notes/1",
        "https://example.com/a?b=1",
        "s3://bucket/my note.txt",
        r"C:\My Notes\1.txt",
        "cat.JPG",
    ],
)
def test_read_examples_rejects_column_of_addresses(read_content, address):
    with pytest.raises(UserError, match=r"'text' holds addresses .* and not texts"):
        read_content(f"text,label\n{address},x\n")


@pytest.mark.parametrize("text", ["https://example.com is down", "I cannot open notes.txt", "/help", "and/or"])
def test_read_examples_accepts_texts_that_contain_addresses(read_content, text):
    assert read_content(f"text,label\n{text},x\nhttps://example.com,y\n").items[0] == text
