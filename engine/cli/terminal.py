"""All output. Text is never read as markup, control characters are escaped, and a closed pipe stops no work."""

import contextlib
import functools
import io
import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:  # rich is imported where it is used, since --help and --json do not need it
    from rich.console import Console

Part = str | tuple[str, str]
"""Text, or text with a rich style."""
Emit = Callable[[object], bool]
"""Writes a line of JSON, and returns False if the pipe was closed."""

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Escape the characters that could move the cursor, set a colour or reorder the line."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 200) -> str:
    line = " ".join(text[: 20 * width].split())
    return line if len(line) <= width else line[: width - 3] + "..."


def width() -> int:
    """How long a line of summary may be."""
    out = console(stderr=False)
    return out.width if out.is_terminal else 160


def say(*parts: Part, end: str = "\n") -> bool:
    """Write a line to standard output. False if the pipe was closed."""
    return _print(parts, end, stderr=False)


def warn(*parts: Part) -> None:
    """Write a line to standard error."""
    _print(parts, "\n", stderr=True)


def error(message: str) -> None:
    warn(("error: ", "bold red"), message)


def verdict(text: str, *, good: bool) -> None:
    """A report whose first line is green or red."""
    heading, *lines = text.split("\n")
    say((heading, "green" if good else "red"))
    for line in lines:
        say(line)


def table(header: Sequence[str], rows: Iterable[Sequence[Part]]) -> None:
    """Columns that are never cut or wrapped, so that an id can be copied and a line searched for."""
    from rich.cells import cell_len

    lines = [[_cell((name, "bold")) for name in header], *([_cell(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*lines, strict=True)]
    for line in lines:
        parts = []
        for (text, style), width in zip(line, widths, strict=True):
            parts += [(text, style), (" " * (width - cell_len(text) + 2), "")]
        while parts and not parts[-1][0].strip():
            parts.pop()
        say(*parts)


def write(data: bytes) -> None:
    """Put a file's contents on standard output, exactly unless that is a terminal."""
    if sys.stdout.isatty():
        say(data.decode(), end="")
        return
    with _ignore_broken_pipe(sys.stdout):
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


@contextlib.contextmanager
def json_lines() -> Iterator[Emit]:
    """Yield a function that writes a line of JSON. Meanwhile all other output goes to standard error."""
    with contextlib.ExitStack() as stack:
        out = sys.stdout
        out.flush()
        if out is sys.__stdout__:  # redirect the descriptor too, since an activity's subprocess writes to it
            out = stack.enter_context(open(os.dup(1), "w", encoding="ascii"))
            os.dup2(2, 1)
            stack.callback(os.dup2, out.fileno(), 1)
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))

        def emit(data: object) -> bool:
            with _ignore_broken_pipe(out):
                print(json.dumps(data), file=out, flush=True)
                return True
            return False

        yield emit


def json_lines_if(as_json: bool) -> contextlib.AbstractContextManager[Emit | None]:
    """`json_lines` under --json. Otherwise it yields None, and output goes where it always does."""
    return json_lines() if as_json else contextlib.nullcontext()


@contextlib.contextmanager
def progress(total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call as each item is done. It moves a bar, if there are several and a terminal."""
    out = next((c for c in (console(stderr=False), console(stderr=True)) if c.is_terminal), None)
    if total < 2 or out is None:
        yield lambda: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=out, transient=True, redirect_stdout=False, redirect_stderr=False) as bar:
        yield functools.partial(bar.advance, bar.add_task("", total=total))


@functools.cache
def console(*, stderr: bool) -> "Console":
    from rich.console import Console

    class RaisingConsole(Console):
        """Raises on a broken pipe, where rich would exit the process."""

        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    return RaisingConsole(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextlib.contextmanager
def opened() -> Iterator[None]:
    """Set up output for one command: unencodable text is escaped, and the engine's log goes to stderr."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # closed before the process began
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    console.cache_clear()
    logger, handler = logging.getLogger("stateward"), _LogHandler(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        try:
            sys.stdout.flush()
        except OSError:  # or the interpreter would try again, with a traceback
            _silence(sys.stdout)


class _LogHandler(logging.Handler):
    """Prints the engine's log messages to standard error, without tracebacks."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = f": {record.exc_info[1]!r}" if record.exc_info and not record.args else ""
        warn((f"{record.levelname.lower()}: ", "yellow"), record.getMessage() + cause)


def _escaped(part: Part) -> tuple[str, str]:
    text, style = (part, "") if isinstance(part, str) else part
    return plain(text), style


def _cell(part: Part) -> tuple[str, str]:
    text, style = _escaped(part)
    return text.replace("\n", "\\n").replace("\t", "\\t"), style


def _print(parts: Iterable[Part], end: str, stderr: bool) -> bool:
    from rich.text import Text

    out = console(stderr=stderr)
    if stderr and out.is_terminal and console(stderr=False).is_terminal:
        out = console(stderr=False)  # this console keeps the progress bar below the text
    with _ignore_broken_pipe(sys.stderr if stderr else sys.stdout):
        out.print(Text.assemble(*map(_escaped, parts)), end=end)
        return True
    return False


@contextlib.contextmanager
def _ignore_broken_pipe(stream: TextIO) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        _silence(stream)


def _silence(stream: TextIO) -> None:
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
