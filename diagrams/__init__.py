"""Pictures of machines and their runs, from plain data: a graph, and a trace of records."""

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
from stateward.diagrams.graph import Graph, Step
from stateward.diagrams.layout import DrawingError
from stateward.diagrams.table import locate

__all__ = [
    "FORMATS",
    "DrawingError",
    "Format",
    "Graph",
    "Options",
    "Step",
    "locate",
    "render",
    "to_dot",
    "to_markdown",
    "to_mermaid",
    "to_svg",
]
