"""The console as a page for a server to send."""

import functools
import json
from pathlib import Path
from typing import NamedTuple

from stateward.diagrams.explorer import page as explorer

_FOLDER = Path(__file__).parent

_PAGE_STYLE = "html, body, #console { height: 100%; margin: 0 }"
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Stateward</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<div id="console"></div>
<noscript>The console needs JavaScript.</noscript>
<script type="module">{script}</script>
</body>
</html>
"""


class Page(NamedTuple):
    """The HTML, which holds nothing of any run, and the Content-Security-Policy to send with it."""

    html: str
    policy: str


@functools.cache
def page() -> Page:
    code = script("served.js")
    sheets = " ".join(map(explorer.hash_source, (_PAGE_STYLE, explorer.style(), _style())))
    policy = (
        "default-src 'none'",
        f"script-src {explorer.hash_source(code)}",
        f"style-src {sheets}",
        "style-src-attr 'unsafe-inline'",  # the explorer places its records and bars by attribute
        "img-src data:",
        "connect-src 'self'",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
    )
    return Page(_PAGE.format(style=_PAGE_STYLE, script=code), "; ".join(policy))


def script(entry: str) -> str:
    """One of the console's modules, with all that it imports and the style sheets."""
    return f"const CONSOLE_STYLE = {json.dumps(_style())};\n{explorer.script(_FOLDER / entry)}"


def _style() -> str:
    return "".join(path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("*.css")))
