"""Reads a file into a `Document`. It is here because the core, where that class is, does no I/O."""

import os
from pathlib import Path

from stateward.engine.core.documents import Document


def read_document(path: str | os.PathLike[str], *, media_type: str = "") -> Document:
    """Read a PDF or a text file now, to put in a query or to return from a tool.

    The model is told the file's name, and not its folder. `media_type` is worked out unless you give it.
    Raises `OSError` if the file cannot be read, and `ValueError` for text in an encoding that is not stated.
    """
    file = Path(path)
    return Document.from_bytes(file.read_bytes(), name=file.name, media_type=media_type)
