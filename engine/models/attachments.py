"""Sorts a prompt's pictures and documents into what every protocol writes, and refuses what a model cannot read."""

import hashlib
import json
from collections.abc import Callable, Sequence

from stateward.engine.core.attachments import as_attachment
from stateward.engine.core.documents import PDF, Document, is_text
from stateward.engine.core.errors import Failure
from stateward.engine.core.messages import Image, Message
from stateward.engine.models.profile import Profile, ProtocolName

Objection = Callable[[Document], str | None]
"""Says why a model cannot be sent a document, and what to do. None if it can."""

NO_PDFS = "it takes no PDFs. Send the document's text, or use a model that does."
OTHER_KIND = "it does not take that kind of file. Send it as a PDF or as text."


def with_files_sorted(messages: Sequence[Message], model: str, objection: Objection) -> tuple[Message, ...]:
    """The messages, in which `images` are pictures and `documents` are files that the model takes.

    A text file goes into its message's text, which every model reads. Raises `Failure` for any other document
    to which there is an objection.
    """
    return tuple(
        _sorted(message, model, objection) if message.images or message.documents else message
        for message in messages
    )


def objection_in(profile: Profile, protocol: ProtocolName) -> Objection:
    """The three protocols take PDFs and no other kind, where the server does."""

    def objection(document: Document) -> str | None:
        is_address = not document.url.startswith("data:")
        if document.media_type != PDF and not (is_address and is_text(document.media_type)):
            return OTHER_KIND
        if document.media_type == PDF and protocol not in profile.pdfs:
            by_responses = (
                ' Or name the model as "openai-responses:...".' if "responses" in profile.pdfs else ""
            )
            return NO_PDFS + by_responses
        is_fetched = document.media_type == PDF and protocol in profile.pdf_addresses
        if is_address and not (is_fetched and document.url.lower().startswith("http")):
            return "it does not fetch that from an address. Download it, and use Document.from_bytes(data)."
        return None

    return objection


def pdf_name(document: Document) -> str:
    """OpenAI goes by a file's extension."""
    return document.name if document.name.lower().endswith(".pdf") else f"{document.name}.pdf"


def _sorted(message: Message, model: str, objection: Objection) -> Message:
    texts, images, documents = [message.content], [], []
    for file in (*map(as_attachment, message.images), *message.documents):
        if isinstance(file, Image) or file.media_type.startswith("image/"):
            images.append(Image(url=file.url))
        elif (text := file.text) is not None:
            texts.append(_framed(file.name, text))
        elif why := objection(file) or _misplaced(message):
            problem = f"{model} cannot be sent {file.name!r} ({file.media_type}): {why}"
            raise Failure("permanent", problem, code="unsupported_document")
        else:
            documents.append(file)
    content = "\n\n".join(filter(None, texts))
    return message.model_copy(
        update={"content": content, "images": tuple(images), "documents": tuple(documents)}
    )


def _framed(name: str, text: str) -> str:
    """The text unchanged, between tags that it does not itself hold."""
    tag = "document"
    if f"</{tag}" in text.lower():
        tag += "-" + hashlib.sha256(text.encode()).hexdigest()[:12]
    return f"<{tag} name={json.dumps(name, ensure_ascii=False)}>\n{text}\n</{tag}>"


def _misplaced(message: Message) -> str | None:
    if message.role in ("user", "tool"):
        return None
    return f"it is in a message of the role {message.role!r}. Put it in a user's message."
