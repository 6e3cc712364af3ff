"""`Picture`: the result of a diff, a comparison, a heat map or a plot."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Unpack

from stateward.diagrams.formats import Format, Options, check_options

SUFFIXES: dict[str, Format] = {
    ".svg": "svg",
    ".png": "png",
    ".pdf": "pdf",
    ".dot": "dot",
    ".gv": "dot",
    ".mmd": "mermaid",
    ".md": "markdown",
}


class Picture:
    """A diff, a comparison, a heat map or a plot. A notebook displays it. Elsewhere, `save` it or `render` it.

    Attributes:
        summary: One line that says what it shows.
    """

    def __init__(
        self,
        summary: str,
        draw: Callable[[Format, Options], bytes],
        formats: Sequence[Format],
        options: Options,
    ) -> None:
        check_options("svg", options)
        self.summary = summary
        self._formats = formats
        self._draw = draw
        self._options = options

    def render(self, format: Format = "svg", **options: Unpack[Options]) -> bytes:
        """Draw the picture, and return the contents of the file.

        Args:
            format: One of the formats that this kind of picture has. All have "svg".
            **options: How to draw it. They replace those that the picture was made with. See `Options`.

        Raises:
            ValueError: If this picture does not have the format.
            DrawingError: If Graphviz cannot lay the picture out.
        """
        check_options(format, options, self._formats)
        return self._draw(format, self._options | options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture to a file.

        Args:
            path: The file. Its suffix gives the format: .svg, .png, .pdf, .dot, .gv, .mmd or .md.

        Raises:
            ValueError: If the suffix names no format that this picture has.
            DrawingError: If Graphviz cannot lay the picture out.
        """
        file = Path(path)
        usable = {suffix: format for suffix, format in SUFFIXES.items() if format in self._formats}
        if file.suffix.lower() not in usable:
            suffixes = ", ".join(usable)
            raise ValueError(f"Cannot save this picture as {file.name!r}. End the name in {suffixes}.")
        file.write_bytes(self.render(usable[file.suffix.lower()]))

    def _repr_svg_(self) -> str:
        return self.render().decode()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.summary}>"
