"""A machine, and a run over it, in each format."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypedDict, Unpack, get_args

from stateward.diagrams.elements import Scene
from stateward.diagrams.graph import Graph, Step
from stateward.diagrams.layout import run_graphviz
from stateward.diagrams.markdown import write_markdown
from stateward.diagrams.mermaid import write_mermaid
from stateward.diagrams.path import mark_path
from stateward.diagrams.scene import compose
from stateward.diagrams.svg import Drawing, frame, lay_out
from stateward.diagrams.table import Table, tabulate
from stateward.diagrams.themes import Theme, ThemeName, theme_named

Format = Literal["svg", "png", "pdf", "dot", "mermaid", "markdown"]
"""The formats that `render` writes."""

FORMATS: tuple[Format, ...] = get_args(Format)


class Options(TypedDict, total=False):
    """The keyword arguments that every function that draws a diagram takes. All are optional.

    By default a machine of more than 10 states shows its logic and folds away the rest. Each plain retry becomes a
    line in its state's box, and each phase of a chat becomes one box. Recovery that a run took stays drawn.

    Attributes:
        theme: "light", the default, or "dark".
        fold_recovery: `False` draws every state and row, however large the machine is. `True` folds all of a
            state's recovery into one line of its box, even in a small machine. That includes a degraded state that
            no other state uses.
        collapse: The names of the groups, `Each` states and `Spawn` states to draw as one box each. If it is given,
            nothing else is collapsed, so `[]` opens every phase and child machine.
        legend: `False` leaves the legend out.
    """

    theme: ThemeName
    fold_recovery: bool | None
    collapse: Iterable[str] | None
    legend: bool


def to_dot(graph: Graph, *, trace: Iterable[Step] | None = None, **options: Unpack[Options]) -> str:
    """Draw a machine as Graphviz source.

    The same graph always gives the same text, so it can be committed.

    Args:
        graph: The machine, from `machine.to_graph()`.
        trace: A run's records as dicts, to draw its path over the machine.
        **options: How to draw it. See `Options`.
    """
    return render(graph, "dot", trace=trace, **options).decode()


def to_svg(graph: Graph, *, trace: Iterable[Step] | None = None, **options: Unpack[Options]) -> str:
    """Draw a machine as SVG, for a file or a web page.

    Args:
        graph: The machine, from `machine.to_graph()`.
        trace: A run's records as dicts, to draw its path over the machine.
        **options: How to draw it. See `Options`.

    Raises:
        DrawingError: If Graphviz cannot lay the picture out.
    """
    return render(graph, "svg", trace=trace, **options).decode()


def to_mermaid(graph: Graph, *, trace: Iterable[Step] | None = None, **options: Unpack[Options]) -> str:
    """Draw a machine as a Mermaid flowchart, for a `mermaid` block in Markdown.

    The same graph always gives the same text, so it can be committed.

    Args:
        graph: The machine, from `machine.to_graph()`.
        trace: A run's records as dicts, to draw its path over the machine.
        **options: How to draw it. See `Options`.
    """
    return render(graph, "mermaid", trace=trace, **options).decode()


def to_markdown(graph: Graph) -> str:
    """List every row, in the order tried, and every state as Markdown tables. Nothing is folded or cut short.

    Args:
        graph: The machine, from `machine.to_graph()`.
    """
    return render(graph, "markdown").decode()


def render(
    graph: Graph, format: Format, *, trace: Iterable[Step] | None = None, **options: Unpack[Options]
) -> bytes:
    """Draw a machine in any format, and return the contents of the file.

    Args:
        graph: The machine, from `machine.to_graph()`.
        format: "svg", "png", "pdf", "dot", "mermaid" or "markdown".
        trace: A run's records as dicts, to draw its path over the machine. Markdown shows no run.
        **options: How to draw it. See `Options`.

    Raises:
        ValueError: If the graph is malformed, or the format, the theme or a name in `collapse` is unknown.
        TypeError: If the graph or a record is not a dict, or an option is unknown.
        DrawingError: If Graphviz cannot lay out an SVG, a PNG or a PDF.

    Example:
        ::

            from stateward import diagrams
            from stateward.engine import Approve, Final, Machine, State

            review = State("review")
            machine = Machine("expenses", review.on(Approve).to(Final("paid")), initial=review)
            assert b"review" in diagrams.render(machine.to_graph(), "mermaid", theme="dark")
    """
    table = tabulate(graph)
    if trace is not None:
        mark_path(table, trace)
    return draw(table, format, options)


def check_options(format: Format, options: Options, formats: Sequence[Format] = FORMATS) -> None:
    if format not in formats:
        raise ValueError(f"Cannot draw this as {format!r}. Use one of: {', '.join(formats)}.")
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        raise TypeError(f"There is no option {unknown[0]!r}. Use: {', '.join(Options.__annotations__)}.")
    theme_of(options)


def theme_of(options: Options) -> Theme:
    return theme_named(options.get("theme", "light"))


def draw(table: Table, format: Format, options: Options) -> bytes:
    check_options(format, options)
    if format == "svg":
        title = f"State machine {table.graph['name']}"
        return frame(drawing(table, options), title, theme_of(options)).encode()
    scene = compose(table, **options)
    if format == "markdown":
        return write_markdown(table).encode()
    if format == "mermaid":
        return write_mermaid(scene).encode()
    if format == "dot":
        return _dot(scene, searched=False).encode()
    return run_graphviz(_dot(scene, dpi="144" if format == "png" else None), format)


def drawing(table: Table, options: Options) -> Drawing:
    scene = compose(table, **options)
    return lay_out(scene, _dot(scene))


def _dot(scene: Scene, *, searched: bool = True, dpi: str | None = None) -> str:
    """The search for the cleanest order depends on Graphviz, so DOT that may be committed does without."""
    from stateward.diagrams.dot import write_dot
    from stateward.diagrams.layout_search import best_order  # the graphviz package is slow to import

    return write_dot(scene, dpi=dpi, order=best_order(scene) if searched else 0)
