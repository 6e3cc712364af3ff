"""The result of a call that a model asked for. The model needs only text, so the value need not read back equal."""

import contextlib
from typing import Any

from pydantic_core import to_json

from stateward.engine.core.attachments import as_attachment
from stateward.engine.core.documents import Document
from stateward.engine.core.messages import Image, Message
from stateward.engine.core.text import fix_all_surrogates
from stateward.engine.tools.plain import Converter


class Wording:
    """A result as JSON `data`, in which a label stands for each of its `images` and `documents`.

    Raises `TypeError` if the result is not data. `size` bounds the work on one that has no end.
    """

    def __init__(self, result: Any, size: int) -> None:
        self.images: list[Image] = []
        self.documents: list[Document] = []
        converter = Converter(size, self._attach)
        self.data = converter.convert(result)
        self.may_read_back = not converter.is_extreme
        self._is_an_image = isinstance(result, Image) and bool(self.images)

    @property
    def has_attachments(self) -> bool:
        return bool(self.images or self.documents)

    def message(self) -> Message:
        data = "An image." if self._is_an_image else self.data
        if self.has_attachments and isinstance(data, list) and all(isinstance(part, str) for part in data):
            data = "\n".join(data)
        return Message(
            role="tool", content=as_text(data), images=tuple(self.images), documents=tuple(self.documents)
        )

    def message_for_exact(self, result: Any) -> Message:
        """The message for a result that reads back equal, which pydantic can write as it is."""
        if not self.has_attachments:
            with contextlib.suppress(ValueError):  # only its annotation says how to write it
                return Message(role="tool", content=as_text(result))
        return self.message()

    def _attach(self, given: Image | Document) -> str:
        attachment = as_attachment(given if given.url.isascii() else fix_all_surrogates(given))
        if isinstance(attachment, Document):
            self.documents.append(attachment)
            return f"[document {len(self.documents)}: {attachment.name}]"
        self.images.append(attachment)
        return f"[image {len(self.images)}]"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value, bytes_mode="base64", by_alias=True).decode()


def cut_to_fit(message: Message, size: int) -> str:
    """The start of a message's text, in at most about `size` bytes of JSON, with a note of what is missing."""
    text, files = message.content, len(message.images) + len(message.documents)
    kept = text[: max(size, 0)]
    while kept and (length := len(to_json(kept))) > size:
        kept = kept[: len(kept) * max(size, 0) // length]
    missing = [f"at least {len(text) - len(kept):,} more characters"] * (kept != text)
    missing += [f"{files:,} images or documents"] * bool(files)
    return f"{kept}\n[The call succeeded, but its result is too large to keep. Left out: {' and '.join(missing)}.]"
