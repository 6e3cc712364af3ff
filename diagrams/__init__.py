"""Pictures of machines and their runs, from plain data: a graph, and a trace of records."""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Change",
    "Diff",
    "DrawingError",
    "Format",
    "Graph",
    "Options",
    "Picture",
    "Step",
    "diff",
    "locate",
    "render",
    "to_dot",
    "to_markdown",
    "to_mermaid",
    "to_svg",
]

if TYPE_CHECKING:
    from stateward.diagrams.changes import Change, Diff, diff
    from stateward.diagrams.formats import Format, Options, render, to_dot, to_markdown, to_mermaid, to_svg
    from stateward.diagrams.graph import Graph, Step
    from stateward.diagrams.layout import DrawingError
    from stateward.diagrams.picture import Picture
    from stateward.diagrams.table import locate
else:
    _HOMES = ("graph", "layout", "table", "formats", "picture", "changes")  # the lightest first

    def __getattr__(name: str) -> object:
        """Imported on first use: the engine names this package, and most programs never draw."""
        for home in _HOMES if name in __all__ else ():
            if hasattr(module := importlib.import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
