"""Pictures of machines and their runs, from plain data: a graph, and a trace of records."""

from stateward.diagrams.changes import Change, Diff, diff
from stateward.diagrams.explorer.page import to_html
from stateward.diagrams.formats import (
    FORMATS,
    Format,
    Options,
    render,
    to_dot,
    to_markdown,
    to_mermaid,
    to_svg,
)
from stateward.diagrams.graph import Graph, RunData, Step
from stateward.diagrams.health import health_plot
from stateward.diagrams.heat import heat_map
from stateward.diagrams.layout import DrawingError
from stateward.diagrams.parting import compare
from stateward.diagrams.picture import Picture
from stateward.diagrams.table import locate

__all__ = [
    "FORMATS",
    "Change",
    "Diff",
    "DrawingError",
    "Format",
    "Graph",
    "Options",
    "Picture",
    "RunData",
    "Step",
    "compare",
    "diff",
    "health_plot",
    "heat_map",
    "locate",
    "render",
    "to_dot",
    "to_html",
    "to_markdown",
    "to_mermaid",
    "to_svg",
]
