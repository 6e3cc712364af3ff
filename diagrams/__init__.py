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
    _MODULES = ("graph", "layout", "table", "formats", "picture", "changes")  # the quickest to import first

    def __getattr__(name: str) -> object:
        """Import a name on first use: the engine imports this package, and most programs never draw."""
        for submodule in _MODULES if name in __all__ else ():
            if hasattr(module := importlib.import_module(f"{__name__}.{submodule}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
