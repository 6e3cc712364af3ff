"""Bundle the viewer's modules into one script, and that script and a run's data into one HTML file."""

import base64
import functools
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from stateward.diagrams.graph import Graph, RunData
from stateward.diagrams.svg import escape
from stateward.diagrams.themes import ThemeName, theme_named

_FOLDER = Path(__file__).parent
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>html, body, #explorer {{ height: 100%; margin: 0 }}</style>
</head>
<body>
<div id="explorer" data-theme="{theme}"></div>
<noscript>The run explorer needs JavaScript.</noscript>
<script id="runs" type="application/json">{runs}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def to_html(runs: Sequence[RunData], graphs: Iterable[Graph], *, theme: ThemeName | None = None) -> str:
    """The explorer as one page that works offline. It opens on the first run; the others are its descendants.

    `graphs` are the machines that their records name by fingerprint. With no `theme` it follows the reader's.
    """
    from stateward.diagrams.explorer.data import pack  # the graphviz package is slow to import

    if theme is not None:
        theme_named(theme)
    packed = pack(runs, graphs)
    code = script("file.js")
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:"
    title = escape(f"{runs[0]['id']} · Stateward")
    return _PAGE.format(policy=policy, title=title, theme=theme or "", runs=packed, script=code)


@functools.cache
def script(entry: str) -> str:
    """A module and all that it imports, joined in one scope, since a file or a widget can load no others."""
    sources: dict[str, str] = {}

    def add(name: str) -> None:
        text = (_FOLDER / name).read_text(encoding="utf-8")
        for needed in _IMPORT.findall(text):
            if needed not in sources:
                add(needed)
        sources[name] = _IMPORT.sub("", text)

    add(entry)
    return "\n".join([f"const STYLE = {json.dumps(_style())};", *sources.values()])


def _style() -> str:
    """The style sheets, with the diagrams' colours."""
    light, dark = theme_named("light"), theme_named("dark")
    pairs = {name: (getattr(light, name), getattr(dark, name)) for name in ("paper", "ink", "muted", "rule")}
    pairs |= {name: (paint.line, dark.paints[name].line) for name, paint in light.paints.items()}
    colours = "".join(f"--{name}:light-dark({one},{other});" for name, (one, other) in pairs.items())
    tones = "".join(f'[data-tone="{name}"]{{--tone:var(--{name})}}' for name in light.paints)
    sheets = "".join(path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("*.css")))
    return f".explorer{{{colours}}}{tones}{sheets}"
