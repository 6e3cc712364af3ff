"""Running Graphviz: the system's `dot`, or else the one in pygraphviz's wheel.

The bundled library also runs in a process of its own. It is not thread-safe, holds the interpreter lock,
writes Fontconfig's warnings straight to stderr, and would take a live agent with it if it crashed.
"""

import contextlib
import html
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_PYGRAPHVIZ_SCRIPT = """
import sys
sys.path[:] = sys.argv[2:]
import pygraphviz
for source in sys.stdin.buffer.read().decode().split("\\n}\\n")[:-1]:
    graph = pygraphviz.AGraph(string=source + "}")
    sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
"""
_TIMEOUT = 60

# Each of dot's two rankings fails on a few arrangements of clusters, but seldom on the same ones.
# The tab keeps these from matching text in a label, which never holds one.
_NEW_RANKING, _OLD_RANKING = "\tnewrank=true", "\tnewrank=false"

# A slim container has no font at all, and would draw every letter as a box. Hinting would round each
# letter's width to a pixel, which browsers do not. fonts/.uuid is shipped so that Fontconfig writes none.
_FONTCONFIG = """<fontconfig>
<include ignore_missing="yes">{system}</include>
<dir>{fonts}</dir>
<cachedir>{cache}</cachedir>
<match target="font"><edit name="hinting"><bool>false</bool></edit></match>
</fontconfig>
"""


class DrawingError(RuntimeError):
    """Graphviz could not make the picture. DOT, Mermaid and Markdown do not need it."""


def run_graphviz(source: str, format: str) -> bytes:
    """Several graphs in one source give their results one after another."""
    with tempfile.TemporaryDirectory(prefix="stateward-") as folder:
        settings = Path(folder, "fonts.conf")
        system = html.escape(os.environ.get("FONTCONFIG_FILE", "fonts.conf"))
        fonts, cache = html.escape(str(Path(__file__).with_name("fonts"))), html.escape(folder)
        settings.write_text(_FONTCONFIG.format(system=system, fonts=fonts, cache=cache), encoding="utf-8")
        env = {**os.environ, "FONTCONFIG_FILE": str(settings)}
        if _NEW_RANKING in source:
            with contextlib.suppress(DrawingError):
                return _run(source, format, env)
        return _run(source.replace(_NEW_RANKING, _OLD_RANKING), format, env)


def _run(source: str, format: str, env: dict[str, str]) -> bytes:
    commands = [[sys.executable, "-I", "-S", "-c", _PYGRAPHVIZ_SCRIPT, format, *sys.path]]
    if dot := shutil.which("dot"):
        commands.insert(0, [dot, f"-T{format}"])  # it may lack the format, or be too old for the graph
    for command in commands:
        try:
            done = subprocess.run(
                command, input=source.encode(), capture_output=True, env=env, timeout=_TIMEOUT
            )
        except subprocess.TimeoutExpired:
            raise DrawingError(
                f"Graphviz found no layout in {_TIMEOUT} s. Fold the recovery, or collapse some groups."
            ) from None
        except OSError as error:
            cause = str(error)
            continue
        dropped_edge = b"Error: lost" in done.stderr
        if done.returncode == 0 and done.stdout and not dropped_edge:
            return done.stdout
        messages = done.stderr.decode(errors="replace").strip().splitlines()
        cause = messages[-1] if messages else f"it ended with status {done.returncode}"
    raise DrawingError(
        f"Graphviz could not draw this: {cause}. Install Graphviz or pygraphviz 2, or use the format "
        "'mermaid' or 'dot', which need neither."
    )
