"""The images and documents that go with a message."""

import contextlib

from stateward.engine.core.documents import PDF, Document
from stateward.engine.core.messages import Image

_PDF_IN_BASE64 = ";base64,JVBERi"


def as_attachment(given: Image | Document) -> Image | Document:
    """A PDF that was given as an `Image` becomes a `Document`. Anything else is returned as it is."""
    if isinstance(given, Document):
        return given
    start = given.url[:200]
    if start.startswith("data:"):
        is_pdf = start.lower().startswith(f"data:{PDF}") or _PDF_IN_BASE64 in start
    else:
        is_pdf = given.url.partition("#")[0].partition("?")[0].lower().endswith(".pdf")
    if is_pdf:
        with contextlib.suppress(ValueError):  # the provider will say what is wrong with it
            return Document(url=given.url, media_type=PDF)
    return given
