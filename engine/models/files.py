"""Reads a file into a `Document`. It is here because the core, where that class is, does no I/O."""

import os
from pathlib import Path

from stateward.engine.core.documents import Document


def read_document(path: str | os.PathLike[str], *, media_type: str = "") -> Document:
    """Read a PDF or a text file into a `Document`, to put in a query or to return from a tool.

    Args:
        path: The file, which is read at once. A model is told its name, but not its folder.
        media_type: Its type, such as `"text/csv"`, which is otherwise worked out from the file. For text that is
            not UTF-8 and does not declare its encoding, add that: `"text/csv; charset=windows-1252"`.

    Raises:
        OSError: The file cannot be read.
        ValueError: It is text that cannot be decoded.

    Example:
        ::

            from pathlib import Path

            from stateward.engine import UserQueryReceived, read_document

            Path("prices.csv").write_text("tea,3")
            query = UserQueryReceived(content="What does tea cost?", documents=(read_document("prices.csv"),))
            assert query.documents[0].text == "tea,3"
    """
    file = Path(path)
    return Document.from_bytes(file.read_bytes(), name=file.name, media_type=media_type)
