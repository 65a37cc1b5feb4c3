"""Every expected text was recorded from `html.parser` of Python 3.11.7, with its whitespace collapsed."""

import json
import tarfile
from pathlib import Path

import pytest

from backend.storage.migrations.legacy_text import extract_legacy_visible_text

RELEASED_DATA_ARCHIVE = Path(__file__).parents[2] / "fixtures" / "released_data.tar.xz"

CASES_UNCHANGED_IN_PYTHON_3_14 = [
    ("", ""),
    ("plain text", "plain text"),
    ("<p>one</p><p>two</p>", "one two"),
    ("a<b>b</b>c", "a b c"),
    ("<p>Fish &amp; chips&nbsp;&#65;&copy</p>", "Fish & chips A©"),
    ("&am<b></b>p;", "&am p;"),
    ("ends with &amp", "ends with &"),
    ("<noscript><p>enable</p></noscript>after", "enable after"),
    ("a<!-- comment -->b", "a b"),
    ("a<!-- <p>x</p>\n-->b", "a b"),
    ("a<!---->b", "a b"),
    ("a<!bogus>b", "a b"),
    ("a<!>b", "a b"),
    ("<!DOCTYPE html>a", "a"),
    ('<?xml version="1.0"?>a', "a"),
    ("a<![CDATA[ x > y ]]>b", "a b"),
    ("a<", "a <"),
    ("a</>b", "a b"),
    ("a</ p>b", "a b"),
    ("a</3>b", "a b"),
    ("1 < 2 and 3 > 2", "1 < 2 and 3 > 2"),
    ("a <3 b", "a < 3 b"),
    ("a<<b>c", "a < c"),
    ("a<script>if (x < 1) { y = '<p>'; }</script>b", "a b"),
    ("a<STYLE>p > b {}</Style >b", "a b"),
    ("a<script>x", "a"),
    ("a<script/>b", "a b"),
    ("a<script src=x/>b</script>c", "a c"),
    ("a<script>x</style>y</script>b", "a b"),
    ('<a title="x > y">a</a>', "a"),
    ("<a title='x > y'>a</a>", "a"),
    ('<a title= "unclosed>a</a>b', "a b"),
    ('<a title=x"y>a</a>', "a"),
    ('<a b="c"d="e>f">g', "g"),
    ('<a "b>c">d', 'c">d'),
    ("a<br/>b<br / >c", "a b c"),
]

CASES_CHANGED_IN_PYTHON_3_14 = [
    ("<title><b>bold</b> title</title>body", "bold title body"),
    ("<textarea><i>draft</i></textarea>after", "draft after"),
    ("<iframe><p>fallback</p></iframe>after", "fallback after"),
    ("<xmp><b>a &amp; b</b></xmp>", "a & b"),
    ("<noembed><p>a</p></noembed>", "a"),
    ("<noframes><p>a</p></noframes>", "a"),
    ("<plaintext><b>a</b>", "a"),
    ("<title>unclosed <p>body</p>", "unclosed body"),
    ("a<!-->b-->c", "a c"),
    ("a<!--->b-->c", "a c"),
    ("a<!-->b", "a <!--> b"),
    ("a<!-- x --!>b", "a <!-- x --!> b"),
    ("a<!-- x -- >b-->c", "a b-->c"),
    ("a<!-- unclosed", "a < !-- unclosed"),
    ("a<!-- unclosed <p>b</p>", "a <!-- unclosed <p> b"),
    ("a<!DOCTYPE html", "a < !DOCTYPE html"),
    ("a<?php echo", "a < ?php echo"),
    ("a<![cdata[ x > y ] ] >b", "a b"),
    ("a<![CDATA[ x > y", "a <![CDATA[ x > y"),
    ("a<![if x > 1]>b<![endif]>c", "a b c"),
    ("a<![", "a < !["),
    ("a<p", "a < p"),
    ('a<a href="x&amp;y', 'a < a href="x&y'),
    ("a</p", "a < /p"),
    ("a</", "a < /"),
    ("a<b c<d e", "a <b c < d e"),
    ("a</p title='>'>b", "a '>b"),
    ("a<b\x00&amp;>c", "a <b \x00&>c"),
    ("a<script>x</ script>b", "a b"),
    ("a<script>x</script y>b", "a"),
    ('<a title="unclosed>a</a>b', '<a title="unclosed> a b'),
    ('<a title=="x>y">a</a>', "a"),
]


@pytest.mark.parametrize(("markup", "expected_text"), CASES_UNCHANGED_IN_PYTHON_3_14 + CASES_CHANGED_IN_PYTHON_3_14)
def test_extract_legacy_visible_text_matches_python_3_11(markup, expected_text):
    assert " ".join(extract_legacy_visible_text(markup).split()) == expected_text


@pytest.mark.parametrize("markup", ["a<![unknown]>b", "a<![ 1 ]>b"])
def test_extract_legacy_visible_text_skips_sections_that_python_3_11_rejected(markup):
    assert extract_legacy_visible_text(markup) == "a b"


@pytest.mark.parametrize("commit", ["6bed71e", "624f77c"])
def test_extract_legacy_visible_text_matches_released_task_contents(commit):
    with tarfile.open(RELEASED_DATA_ARCHIVE) as archive:
        tasks = json.load(archive.extractfile(f"{commit}/projects/hypertext/label_studio_tasks.json"))
        expected_contents = json.load(archive.extractfile(f"{commit}/projects/hypertext/expected.json"))["contents"]
    words_by_task_id = {str(task["id"]): extract_legacy_visible_text(task["data"]["html"]).split() for task in tasks}
    assert words_by_task_id == {task_id: content.split() for task_id, content in expected_contents.items()}
