"""Running Graphviz: the system's `dot`, or else the one in pygraphviz's wheel.

The bundled library also runs in a process of its own. It is not thread-safe, holds the interpreter lock,
writes Fontconfig's warnings straight to stderr, and would take a live agent with it if it crashed.
"""

import shutil
import subprocess
import sys

_BUNDLED = """
import sys
sys.path[:] = sys.argv[2:]
import pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
"""
_PATIENCE = 120


class DrawingError(RuntimeError):
    """Graphviz could not make the picture. DOT, Mermaid and Markdown do not need it."""


def run_graphviz(source: str, format: str) -> bytes:
    commands = [[sys.executable, "-I", "-S", "-c", _BUNDLED, format, *sys.path]]
    if dot := shutil.which("dot"):
        commands.insert(0, [dot, f"-T{format}"])  # it may lack the format, or be too old for the graph
    for command in commands:
        try:
            done = subprocess.run(command, input=source.encode(), capture_output=True, timeout=_PATIENCE)
        except subprocess.TimeoutExpired:
            raise DrawingError(
                f"Graphviz found no layout in {_PATIENCE} s. Fold the recovery, or collapse some groups."
            ) from None
        except OSError as error:
            cause = str(error)
            continue
        if done.returncode == 0 and done.stdout:
            return done.stdout
        said = done.stderr.decode(errors="replace").strip().splitlines()
        cause = said[-1] if said else f"it ended with status {done.returncode}"
    raise DrawingError(
        f"Graphviz could not draw this: {cause}. Install Graphviz or pygraphviz 2, or use the format "
        "'mermaid' or 'dot', which need neither."
    )
