"""Pictures of machines and their runs, from plain data: a graph, and a trace of records."""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Change",
    "Comparison",
    "Diff",
    "Difference",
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
    from stateward.diagrams.compare import Comparison
    from stateward.diagrams.differences import Difference
    from stateward.diagrams.formats import Format, Options, render, to_dot, to_markdown, to_mermaid, to_svg
    from stateward.diagrams.graph import Graph, Step
    from stateward.diagrams.layout import DrawingError
    from stateward.diagrams.picture import Picture
    from stateward.diagrams.table import locate
else:
    # The quickest to import first.
    _MODULES = ("graph", "layout", "table", "formats", "picture", "changes", "compare")

    def __getattr__(name: str) -> object:
        """Import a name on first use: the engine imports this package, and most programs never draw."""
        for submodule in _MODULES if name in __all__ else ():
            if hasattr(module := importlib.import_module(f"{__name__}.{submodule}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
