import csv
import gzip
import json
from collections import Counter
from importlib.resources import files
from io import BytesIO, StringIO
from zipfile import ZipFile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backend.dataset_io import read_examples, unify_labels
from backend.domain.errors import UserError

HEADER = ["text", "label"]
ROWS = [["Où est mon colis?", "delivery"], ['It says "paid", but; no', "billing"], ["Late\nagain", "delivery"]]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def format_csv(rows, **dialect):
    buffer = StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return buffer.getvalue()


def create_workbook(merged_range=None, hidden_title=None, **rows_by_title):
    workbook, buffer = openpyxl.Workbook(), BytesIO()
    for title, rows in rows_by_title.items():
        sheet = workbook.create_sheet(title)
        sheet.sheet_state = "hidden" if title == hidden_title else "visible"
        for row in rows:
            sheet.append(row)
        if merged_range:
            sheet.merge_cells(merged_range)
    workbook.save(buffer)
    return buffer.getvalue()


def create_zip(member_name):
    buffer = BytesIO()
    with ZipFile(buffer, "w") as archive:
        archive.writestr(member_name, "x")
    return buffer.getvalue()


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    directory = tmp_path_factory.mktemp("datasets")

    def write_and_read_file(filename, content, **options):
        (directory / filename).write_bytes(content.encode() if isinstance(content, str) else content)
        examples = read_examples(directory / filename, **options)
        return [list(pair) for pair in zip(examples.items, examples.labels, strict=True)]

    return write_and_read_file


STANDARD_CSV = format_csv([HEADER, *ROWS])
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
EQUIVALENT_FILES = {
    "standard.csv": STANDARD_CSV,
    "UPPERCASE.CSV": STANDARD_CSV,
    "no-suffix": STANDARD_CSV,
    "byte-order-mark.csv": "\ufeff" + STANDARD_CSV,
    "windows.csv": STANDARD_CSV.replace("\n", "\r\n"),
    "old-mac.csv": STANDARD_CSV.replace("\n", "\r"),
    "no-break-spaces.csv": STANDARD_CSV.replace(" ", "\xa0"),
    "code-fence.csv": f"```csv\n{STANDARD_CSV}```\n",
    "code-fence.jsonl": f"```json\n{JSON_LINES}```",
    "semicolons.csv": format_csv([HEADER, *ROWS], delimiter=";"),
    "pipes.csv": format_csv([HEADER, *ROWS], delimiter="|"),
    "hint.csv": "sep=;\n" + format_csv([HEADER, *ROWS], delimiter=";"),
    "tabs.tsv": format_csv([HEADER, *ROWS], delimiter="\t"),
    "tabs.txt": format_csv([HEADER, *ROWS], delimiter="\t"),
    "all-quoted.csv": format_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "other-names.csv": format_csv([[" Review_Text ", "CATEGORY"], *ROWS]),
    "title.csv": "Messages, March\nBy,Support\n\n" + STANDARD_CSV,
    "empty-rows.csv": format_csv([[], HEADER, ROWS[0], ["", " "], [], *ROWS[1:], ["", ""]]),
    "trailing-delimiters.csv": format_csv([HEADER, *([*row, ""] for row in ROWS)]),
    "one-trailing-delimiter.csv": format_csv([HEADER, [*ROWS[0], ""], *ROWS[1:]]),
    "index.csv": format_csv(
        [["", "label", "text"], *([index, label, text] for index, (text, label) in enumerate(ROWS))]
    ),
    "concatenated.csv": format_csv([HEADER, ROWS[0]]) + "\ufeff" + format_csv([HEADER, *ROWS[1:]]),
    "numbered-classes.csv": format_csv([["text", "label_text", "label"], *([*row, 0] for row in ROWS)]),
    "compressed.csv.gz": gzip.compress(STANDARD_CSV.encode()),
    "decompressed.csv.gz": STANDARD_CSV,
    "lines.jsonl": JSON_LINES,
    "lines.json": JSON_LINES.replace("\n", "\r\n\r\n"),
    "lines.txt": JSON_LINES,
    "lines.jsonl.gz": gzip.compress(JSON_LINES.encode()),
    "key-case.jsonl": JSON_LINES.replace('"label"', '"Label"', 1),
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"count": 3, "rows": RECORDS}),
    "lists-of-one.json": json.dumps([{"text": text, "labels": [label]} for text, label in ROWS]),
    "columns.json": json.dumps({name: [record[name] for record in RECORDS] for name in HEADER}),
    "pandas.json": json.dumps({name: {index: record[name] for index, record in enumerate(RECORDS)} for name in HEADER}),
    "standard.xlsx": create_workbook(data=[HEADER, *ROWS]),
    "offset.xlsx": create_workbook(
        notes=[["Read me"]], data=[["Title"], [], *([None, *row] for row in [HEADER, *ROWS])]
    ),
    "hidden.xlsx": create_workbook(hidden_title="old", old=[HEADER, ["a", "b"]], data=[HEADER, *ROWS]),
}


@pytest.mark.parametrize("filename", EQUIVALENT_FILES)
def test_read_examples_returns_same_rows_for_format_variant(read_content, filename):
    assert read_content(filename, EQUIVALENT_FILES[filename]) == ROWS


INVALID_FILES = {
    "empty.csv": ("", "no examples"),
    "empty.json": ("{}", "no text column"),
    "header-only.csv": ("text,label\n", "no examples"),
    "no-header.csv": (format_csv(ROWS), "add a header row"),
    "no-label-column.csv": ("text,kind\na,b\n", "'text', 'kind'.*--label-column"),
    "no-labels.csv": ("text,label\na,\n", "None of the examples has a label"),
    "two-texts.csv": ("body,comment,label\na,b,c\n", "any of 'body', 'comment'.*--text-column"),
    "same-name.csv": ("text,label,label\na,b,c\n", "Multiple columns are named 'label'"),
    "no-text.csv": ("text,label\na,x\n,y\n", "Line 3 has a label but no 'text'"),
    "unquoted-comma.csv": ("text,label\na,x\nHello, world,y\n", "Line 3 has 3 cells"),
    "unquoted-comma-unlabelled.csv": ("text,label\na,x\nb,y\nHello, world,\n", "Line 4 has 3 cells"),
    "unclosed-quote.csv": ('text,label\n"a,x\nb,y\n', "Line 2 has an unescaped or unclosed quote"),
    "cp1252.csv": ("text,label\na,x\ncafé,y\n".encode("cp1252"), "Line 3 is not UTF-8"),
    "utf-16.csv": (STANDARD_CSV.encode("utf-16"), "not UTF-8"),
    "utf-16-without-bom.csv": ("text,label".encode("utf-16-le"), "NUL characters"),
    "formula.csv": ("text,label\na,#N/A\n", "Line 2 has the spreadsheet error"),
    "delimited-labels.csv": ("text,label\na,x\nb,y\nc,X; y\n", "Line 4 has multiple labels"),
    "object.jsonl": ('{"text": ["a"], "label": "x"}', "--text-column"),
    "truncated.jsonl": (JSON_LINES[:-5], "line 3 is not valid"),
    "numbers.json": ("[1, 2]", "Record 1 is not an object"),
    "truncated.csv.gz": (gzip.compress(STANDARD_CSV.encode())[:-9], "corrupt or incomplete"),
    "truncated.xlsx": (EQUIVALENT_FILES["standard.xlsx"][:-50], "corrupt or incomplete"),
    "encrypted.xlsx": (b"\xd0\xcf\x11\xe0", "password"),
    "two-sheets.xlsx": (create_workbook(train=[HEADER, *ROWS], test=[HEADER, *ROWS]), r"Multiple sheets.*train, test"),
    "table.parquet": (b"PAR1", r"This \.parquet file is not in a supported format"),
    "table.ods": (create_zip("mimetype"), r"This \.ods file is not in a supported format"),
}


@pytest.mark.parametrize("filename", INVALID_FILES)
def test_read_examples_reports_filename_and_cause_for_invalid_file(read_content, filename):
    content, expected_message = INVALID_FILES[filename]
    with pytest.raises(UserError, match=f"{filename}: .*{expected_message}"):
        read_content(filename, content)


def test_read_examples_reports_missing_file(tmp_path):
    with pytest.raises(UserError, match=r"missing\.csv: The path cannot be read"):
        read_examples(tmp_path / "missing.csv")


def test_read_examples_uses_requested_columns(read_content):
    content = "text,label,Body Copy,Kind\na,b,c,d\n"
    assert read_content("a.csv", content, text_columns=["body_copy"], label_column="kind") == [["c", "d"]]
    with pytest.raises(UserError, match="no label column named 'sort'"):
        read_content("a.csv", content, label_column="sort")


def test_read_examples_treats_only_blank_cell_as_missing_label(read_content):
    labels = [label for _, label in read_content("a.csv", "text,label\na,NA\nb,None\nc,0\nd,0.0\ne, \nf\n")]
    assert labels == ["NA", "None", "0", "0", None, None]
    content = '[{"text": "a", "label": 0}, {"text": "b", "label": NaN}, {"text": "c", "label": null}, {"text": "d"}]'
    assert [label for _, label in read_content("a.json", content)] == ["0", None, None, None]


@pytest.mark.parametrize("spelling", ["Café Bar", " café\xa0 bar", "café bar.", "cafe\u0301 bar", "ｃａｆé bar"])
def test_unify_labels_selects_most_frequent_spelling(spelling):
    assert unify_labels([spelling, "café bar", "café bar"]) == ["café bar"] * 3


def test_unify_labels_preserves_distinct_labels():
    labels = ["C", "C++", "C#", "1.5", "15", "-1", "1", ".", "..", ".net", "net"]
    assert unify_labels(labels) == labels


def test_read_examples_preserves_quotes_in_unquoted_tsv(read_content):
    assert read_content("a.tsv", 'text\tlabel\n"Great\tx\nfilm"\ty\n') == [['"Great', "x"], ['film"', "y"]]


def test_read_examples_applies_merged_cell_to_each_row(read_content):
    assert read_content("a.xlsx", create_workbook(merged_range="B2:B3", data=[HEADER, ["a", "x"], ["b"]])) == [
        ["a", "x"],
        ["b", "x"],
    ]


def test_read_examples_does_not_truncate_long_text(read_content):
    assert read_content("a.csv", f"text,label\n{'a' * 200_000},x\n") == [["a" * 200_000, "x"]]


@pytest.mark.parametrize(
    ("filename", "content"),
    [("a.txt", "Hi, you\n\nBye\n"), ("a.csv", "text\nHi, you\nBye\n"), ("a.json", '["Hi, you", "Bye"]')],
)
def test_read_examples_accepts_unlabelled_texts_when_labels_are_optional(read_content, filename, content):
    assert read_content(filename, content, require_labels=False) == [["Hi, you", None], ["Bye", None]]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.text('a ,;|"\n', max_size=8), min_size=1, max_size=5), st.sampled_from(",;|\t"))
def test_read_examples_round_trips_csv_writer_output(read_content, texts, delimiter):
    rows = [[f"x{text}x", "y"] for text in texts]
    assert read_content("a.csv", format_csv([HEADER, *rows], delimiter=delimiter)) == rows


def test_demo_dataset_has_unique_texts_in_six_classes():
    examples = read_examples(files("backend") / "demo" / "messages.csv")
    class_counts = Counter(examples.labels)
    assert len(set(examples.items)) == len(examples.items) == 300
    assert len(class_counts) == 6
    assert min(class_counts.values()) >= 30


@pytest.mark.parametrize("cell", ['{"choices": ["Q1 2024", "it\'s"]}', "['Q1 2024', \"it's\"]", "['Q1 2024' \"it's\"]"])
def test_read_examples_preserves_class_names_in_list_cell(read_content, cell):
    assert read_content("a.csv", format_csv([HEADER, ["a", cell]])) == [["a", "Q1 2024\0it's"]]
