"""The extraction of the text that an annotator reads in an HTML fragment."""

import html.parser

EMBEDDING_TAGS = frozenset({"iframe", "embed", "object", "video", "audio"})


class _VisibleTextParser(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.fragments: list[str] = []
        self.has_embedded_document = False
        self.has_text_outside_links = False
        self._is_in_link = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.has_embedded_document |= tag in EMBEDDING_TAGS
        self._is_in_link |= tag == "a"

    def handle_endtag(self, tag: str) -> None:
        self._is_in_link &= tag != "a"

    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style"):
            self.fragments.append(data)
            self.has_text_outside_links |= bool(data.strip()) and not self._is_in_link


def extract_visible_text(markup: str) -> str:
    """Return the text of `markup` without scripts and style sheets, or "" if it only embeds a document and links."""
    parser = _VisibleTextParser()
    parser.feed(markup)
    parser.close()
    is_only_frame = parser.has_embedded_document and not parser.has_text_outside_links
    return "" if is_only_frame else " ".join(parser.fragments)
