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
FORMATS: tuple[Format, ...] = get_args(Format)


class Options(TypedDict, total=False):
    """How any diagram is drawn."""

    theme: ThemeName  # "light" unless given
    fold_recovery: bool | None  # put each state's recovery into a line of its box
    collapse: Iterable[str] | None  # the groups and `Each` states to draw as one box
    legend: bool  # true unless given


def to_dot(graph: Graph, *, trace: Iterable[Step] | None = None, **options: Unpack[Options]) -> str:
    """The diagram as Graphviz source. The same graph always gives the same text, so it can be committed."""
    return render(graph, "dot", trace=trace, **options).decode()


def to_svg(graph: Graph, *, trace: Iterable[Step] | None = None, **options: Unpack[Options]) -> str:
    """The diagram for a file or a web page. `trace` lays a run's path over it."""
    return render(graph, "svg", trace=trace, **options).decode()


def to_mermaid(graph: Graph, *, trace: Iterable[Step] | None = None, **options: Unpack[Options]) -> str:
    """The diagram for a `mermaid` block in Markdown. The same graph always gives the same text."""
    return render(graph, "mermaid", trace=trace, **options).decode()


def to_markdown(graph: Graph) -> str:
    """Every row in the order tried, and every state, as tables for a document or a review."""
    return render(graph, "markdown").decode()


def render(
    graph: Graph, format: Format, *, trace: Iterable[Step] | None = None, **options: Unpack[Options]
) -> bytes:
    """The contents of a file in any format. Markdown is always the whole table, with no run over it."""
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
        return write_markdown(table.graph).encode()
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
