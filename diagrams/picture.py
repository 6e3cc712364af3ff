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
    """Shows itself in a notebook. Elsewhere, `save` it or `render` it. `summary` says in a line what it shows."""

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
        """The contents of a file. Options given here replace those that the picture was made with."""
        check_options(format, options, self._formats)
        return self._draw(format, self._options | options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file, in the format that its suffix names."""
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
