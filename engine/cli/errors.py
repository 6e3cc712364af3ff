"""Turns the exceptions that stop a command into messages."""

import difflib
import errno
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

from stateward.diagrams import DrawingError
from stateward.engine.core.errors import StatewardError

_LIBRARY_PATHS = ("<", *sysconfig.get_paths().values(), str(Path(__file__).parents[2]))


class UsageError(StatewardError):
    """Bad usage or input. The message names the cause and the fix."""


def explain_error(error: BaseException) -> tuple[str, int]:
    """The message and the exit status for an exception that stopped a command."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, StatewardError) or type(error) is ValueError:
        return str(error), 2
    if isinstance(error, OSError) and error.filename is not None:
        return f"cannot use {str(error.filename)!r}: {error.strerror}.", 2
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return "the disk is full. Make room, and run the command again.", 1
    if isinstance(error, UnicodeEncodeError):
        return f"{error.object[:100]!r} is not valid text. Give it as UTF-8.", 2
    if isinstance(error, DrawingError):
        return str(error), 1
    return f"{summarize(error)}\nSet STATEWARD_TRACEBACK=1 for the traceback.", 1


def summarize(error: BaseException) -> str:
    """An exception in one line, with the last place in the user's own code that it passed through."""
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg} ({error.filename}, line {error.lineno})"
    what = str(error) if isinstance(error, StatewardError) else f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_PATHS)]
    return f"{what} ({user_frames[-1].filename}, line {user_frames[-1].lineno})" if user_frames else what


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message if one of the known words is close, else nothing."""
    by_folded = {name.casefold(): name for name in known}
    near = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.7)
    return f" Did you mean {by_folded[near[0]]}?" if near else ""
