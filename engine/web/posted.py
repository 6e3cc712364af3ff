"""Reading what a chat front end posts: the shape of its body, and the text and files of a new message."""

import base64
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from stateward.engine.core.documents import PDF, Document, is_text
from stateward.engine.core.messages import Image
from stateward.engine.core.vocabulary import UserQueryReceived
from stateward.engine.web.errors import Refused

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TAKEN = "Send PNG, JPEG, GIF or WebP images, PDFs and text files."


class Posted(BaseModel):
    """Part of a request's body. Fields that are not declared are never read."""

    model_config = ConfigDict(alias_generator=to_camel, strict=True, defer_build=True)


P = TypeVar("P", bound=Posted)


class File(NamedTuple):
    """An attachment, as it was posted."""

    url: str
    media_type: str
    name: str = ""


def parse(shape: type[P], data: object, what: str) -> P:
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"])).encode(errors="replace").decode()[:100]
        problem = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        raise Refused(400, f"{what} is not valid{where and f' at {where}'}: {problem}.") from None


def refuse_tools(tools: object) -> None:
    if tools:
        raise Refused(
            400,
            "front-end tools are not supported. Send no `tools`, and give them to the agent on the server.",
        )


def query_of(texts: Iterable[str], files: Sequence[File]) -> UserQueryReceived:
    content = "\n".join(texts)
    if not (content.strip() or files):
        raise Refused(400, "the message is empty. Send some text or a file.")
    attached = [_attachment(file) for file in files]
    return UserQueryReceived(
        content=content,
        images=tuple(each for each in attached if isinstance(each, Image)),
        documents=tuple(each for each in attached if isinstance(each, Document)),
    )


def files_of(images: Iterable[Image], documents: Iterable[Document]) -> list[File]:
    """A stored query's attachments."""
    types = {i.url: i.url[5:].partition(";")[0] if i.url.startswith("data:") else "image/*" for i in images}
    return [
        *(File(*image) for image in types.items()),
        *(File(d.url, d.media_type, d.name) for d in documents),
    ]


def _attachment(file: File) -> Image | Document:
    # Some models' clients would fetch an address from this machine, where a user has no business.
    header, _, body = file.url.partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        raise Refused(400, "a file must be sent as base64 data, and not by its address.")
    try:
        is_whole = bool(base64.b64decode(body, validate=True))
    except ValueError:
        is_whole = False
    if not is_whole:
        raise Refused(400, "a file is empty, or is not valid base64. Attach it again.")
    if (media_type := file.media_type.lower()) in _IMAGES:
        return Image(url=f"data:{media_type};base64,{body}")
    try:
        document = Document(url=file.url, media_type=file.media_type, name=file.name)
    except ValueError:
        raise Refused(400, "a text file cannot be read. Save it as UTF-8, and attach it again.") from None
    if document.media_type != PDF and not is_text(document.media_type):
        raise Refused(415, f"a file of the type {document.media_type[:100]!r} cannot be read. {_TAKEN}")
    return document
