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
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "(\.[\w./]+\.js)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:const|class|function|async function) (\w+))", re.MULTILINE)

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
    policy = f"default-src 'none'; script-src {hash_source(code)}; style-src 'unsafe-inline'; img-src data:"
    title = escape(f"{runs[0]['id']} · Stateward")
    return _PAGE.format(policy=policy, title=title, theme=theme or "", runs=packed, script=code)


def hash_source(text: str) -> str:
    """What a Content-Security-Policy says to allow a script or a style sheet with exactly this text."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


@functools.cache
def script(entry: str | Path) -> str:
    """A module and all that it imports as one script, since a file or a widget can load no others.

    `entry` is one of the explorer's modules by name, or any other by its path. Each import becomes a function
    that returns its exports, so two modules may use the same name.
    """
    names: dict[Path, str] = {}
    parts = [f"const STYLE = {json.dumps(style())};"]

    def linked(file: Path) -> str:
        def bind(found: re.Match[str]) -> str:
            return f"const {found[1].replace(' as ', ': ')} = {module((file.parent / found[2]).resolve())};"

        return _IMPORT.sub(bind, file.read_text(encoding="utf-8"))

    def module(file: Path) -> str:
        if file not in names:
            text = linked(file)
            exports = ", ".join(name for _, name in _EXPORT.findall(text))
            body = _EXPORT.sub(r"\1", text)
            names[file] = f"{file.parent.name}${file.stem}"
            parts.append(f"const {names[file]} = (() => {{\n{body}return {{ {exports} }};\n}})();")
        return names[file]

    last = linked(_FOLDER / entry)
    return "\n".join([*parts, last])


def style() -> str:
    """The style sheets, with the diagrams' colours."""
    light, dark = theme_named("light"), theme_named("dark")
    pairs = {name: (getattr(light, name), getattr(dark, name)) for name in ("paper", "ink", "muted", "rule")}
    pairs |= {name: (paint.line, dark.paints[name].line) for name, paint in light.paints.items()}
    colours = "".join(f"--{name}:light-dark({one},{other});" for name, (one, other) in pairs.items())
    tones = "".join(f'[data-tone="{name}"]{{--tone:var(--{name})}}' for name in light.paints)
    sheets = "".join(path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("*.css")))
    return f".explorer{{{colours}}}{tones}{sheets}"
