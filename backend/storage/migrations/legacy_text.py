"""The visible text of HTML, as the releases that wrote data directory formats 1 and 2 extracted it.

Those releases hashed the output of `html.parser` into the content keys of HyperText tasks. Later Python versions
follow HTML5 more closely and return different text for some markup, so the migration cannot recompute the stored
keys with the standard library. This module reproduces the tokenization of Python 3.11.7, and must not change.
"""

import html
import re
from collections.abc import Iterator

_START_TAG = re.compile(
    r"""
    < (?P<name> [a-zA-Z] [^\t\n\r\f />\x00]* )
    (?:
        \s | /(?!>)                                                   # A separator.
        | (?<= ['"\s/] ) [^\s/>] [^\s/=>]*                            # An attribute name,
          (?: \s* =+ \s* (?: '[^']*' | "[^"]*" | (?!['"]) [^>\s]* ) )?  # and its optional value.
    )*
    (?P<terminator> /?> )?
    """,
    re.VERBOSE,
)

_KEYWORD_END = r"(?![-_.a-zA-Z0-9])"
_SGML_SECTION_START = rf"<!\[(?ai:temp|cdata|ignore|include|rcdata){_KEYWORD_END}"
_CONDITIONAL_SECTION_START = rf"<!\[(?ai:if|else|endif){_KEYWORD_END}"
_INVISIBLE_MARKUP = re.compile(
    rf"""
    <!-- .*? --\s*>
    | {_SGML_SECTION_START} .*? \]\s*\]\s*>
    | {_CONDITIONAL_SECTION_START} .*? \]\s*>
    # End tags, processing instructions and all other declarations end at the first ">".
    | (?! <!-- | {_SGML_SECTION_START} | {_CONDITIONAL_SECTION_START} ) <[/?!] [^>]* >
    """,
    re.VERBOSE | re.DOTALL,
)

# Unterminated markup is text: through the next ">", or else up to the next "<". Any other "<" is a text of its own.
_UNTERMINATED_MARKUP = re.compile(r"<(?=[a-zA-Z/?!])(?:[^>]*>|[^<]*(?=<))")

_INVISIBLE_ELEMENT_END_TAGS = {name: re.compile(rf"</\s*(?ai:{name})\s*>") for name in ("script", "style")}


def extract_legacy_visible_text(markup: str) -> str:
    """Return the text segments of `markup` outside tags, comments, scripts and styles, joined by spaces.

    Python 3.11.7 raised an error for `<![` without a known keyword, so no key was stored for such markup. Here it is
    skipped like any other declaration.
    """
    return " ".join(segment for segment in _iterate_text_segments(markup) if segment)


def _iterate_text_segments(markup: str) -> Iterator[str]:
    index = 0
    while (markup_start := markup.find("<", index)) >= 0:
        yield html.unescape(markup[index:markup_start])
        visible_text, index = _consume_markup(markup, markup_start)
        yield visible_text
    yield html.unescape(markup[index:])


def _consume_markup(markup: str, start: int) -> tuple[str, int]:
    """Return the visible text and the end index of the construct that begins with the "<" at index `start`."""
    if invisible_markup := _INVISIBLE_MARKUP.match(markup, start):
        return "", invisible_markup.end()
    if start_tag := _START_TAG.match(markup, start):
        if start_tag["terminator"]:
            return "", _find_text_start(markup, start_tag)
        # A tag name that ends in a null character is text, and its character references are not decoded.
        if markup.startswith("\x00", start_tag.end()):
            return start_tag[0], start_tag.end()
    unterminated_markup = _UNTERMINATED_MARKUP.match(markup, start)
    end = unterminated_markup.end() if unterminated_markup else start + 1
    return html.unescape(markup[start:end]), end


def _find_text_start(markup: str, start_tag: re.Match[str]) -> int:
    """Return the index after `start_tag`, or after the whole element if `start_tag` opens a script or a style."""
    end_tag_pattern = _INVISIBLE_ELEMENT_END_TAGS.get(start_tag["name"].lower())
    if end_tag_pattern is None or start_tag["terminator"] == "/>":
        return start_tag.end()
    end_tag = end_tag_pattern.search(markup, start_tag.end())
    return end_tag.end() if end_tag else len(markup)
