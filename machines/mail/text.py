"""Bytes and HTML, as mail and articles hold them, turned into plain text."""

import codecs
import re
import unicodedata
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bs4 import BeautifulSoup

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_WESTERN = "cp1252"
_BLOCKS = ("p", "div", "li", "tr", "blockquote", "pre", "h1", "h2", "h3", "h4", "h5", "h6")
_UNPRINTABLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f\ufeff\ud800-\udfff]")


def decode(data: bytes, declared: str | None = None) -> str:
    """Trust `declared` less than the bytes: mail that says Latin-1 is often UTF-8 or Windows-1252."""
    if data.startswith(UTF16_MARKS):
        return data.decode("utf-16", "replace")
    if declared in ("iso-8859-1", "latin-1", "latin1"):
        declared = _WESTERN
    # UTF-7 and ISO-2022 are all ASCII bytes, so only 8-bit text proves itself to be UTF-8.
    for charset in (declared, "ascii") if data.isascii() else ("utf-8-sig", declared):
        with suppress(ValueError, LookupError):
            return data.decode(charset or "ascii")
    from charset_normalizer import from_bytes

    matches = from_bytes(data)
    best = matches.best()
    # A few accents fit dozens of code pages equally, and the detector's pick among them is arbitrary.
    if best is None or any(_WESTERN in match.could_be_from_charset for match in matches):
        return data.decode(_WESTERN, "replace")
    return str(best)


def tidy(text: str) -> str:
    """One spelling of accents, line ends and blank lines, and nothing that a terminal would obey."""
    text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
    lines = (_UNPRINTABLE.sub("", line).rstrip() for line in text.splitlines())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def one_line(text: str) -> str:
    return " ".join(tidy(text).split())


def parse_html(markup: str) -> "BeautifulSoup":
    from bs4 import BeautifulSoup, UnusualUsageWarning

    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        # Outlook's "<![if ...]>" is a comment to a browser, and can be an error to Python's parser.
        return BeautifulSoup(markup.replace("<![", "<! ["), "html.parser")


def visible_text(page: "BeautifulSoup") -> str:
    """What a reader sees, a paragraph to a line, with each link's address after its words."""
    from bs4.element import NavigableString, Tag

    pieces = []
    for node in page.descendants:
        before = node.previous_sibling
        if isinstance(before, Tag) and before.name in _BLOCKS:
            pieces.append("\n")
        if isinstance(node, Tag):
            pieces.append("\n" if node.name in (*_BLOCKS, "br") else " " if node.name in ("td", "th") else "")
        # Comments, scripts and styles are subclasses of NavigableString.
        elif type(node) is NavigableString and node.parent and node.parent.name != "title":
            pieces.append(re.sub(r"\s+", " ", node))
            link = str(node.parent.get("href", ""))
            if link.startswith("http") and node.next_sibling is None and link != node.strip():
                pieces.append(f" <{link}>")
    return "\n".join(filter(None, map(one_line, "".join(pieces).splitlines())))
