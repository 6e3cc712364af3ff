"""Files in messages. A document holds its bytes in a `data:` URL, so that it is stored as any other value is."""

import base64
import codecs
import re
from collections.abc import Generator
from operator import not_
from typing import Annotated, Any, Self
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from stateward.engine.core.text import fix_surrogates

PDF = "application/pdf"
_UNKNOWN = "application/octet-stream"
_OFFICE = "application/vnd.openxmlformats-officedocument"
# Not `mimetypes`, whose answers differ between machines, as the keys of calls then would.
_EXTENSIONS = {
    PDF: ".pdf",
    "text/plain": ".txt",
    "text/markdown": ".md",
    "text/csv": ".csv",
    "text/html": ".html",
    "application/json": ".json",
    "application/msword": ".doc",
    "application/vnd.ms-excel": ".xls",
    f"{_OFFICE}.wordprocessingml.document": ".docx",
    f"{_OFFICE}.spreadsheetml.sheet": ".xlsx",
    f"{_OFFICE}.presentationml.presentation": ".pptx",
    "image/png": ".png",
    "image/jpeg": ".jpg",
    "image/gif": ".gif",
    "image/webp": ".webp",
}
_TEXT = re.compile(
    r"text/.*|message/rfc822|application/(.*\+|x-)?((nd)?json|jsonl|xml|yaml|toml|sql|sh|javascript)"
)
_CHARSET = re.compile(r';\s*charset="?([\w.:-]+)', re.IGNORECASE)
_EMPTY_FILES = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_LE)
_ADDRESS = re.compile(r"(https?|gs|s3)://\S", re.IGNORECASE)


class Document(BaseModel):
    """A file for a model to read, such as a PDF or a text file, in a query or as a tool's result.

    Make one with `read_document` or `from_bytes`, or give a `url`. Text is read as UTF-8, unless it has a byte
    order mark or an XML or HTML declaration, or you name its encoding, as in
    `media_type="text/csv; charset=windows-1252"`.

    Raises:
        ValueError: If text cannot be read in that way, or `url` is neither a `data:` URL nor an address.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    url: str
    """The content as a `data:` URL, or an address for the provider to fetch."""
    media_type: str = ""
    """Its type, such as "application/pdf". It is worked out if you leave it out."""
    name: str = ""
    """Its file name. It is worked out if you leave it out."""

    @classmethod
    def from_bytes(cls, data: bytes, *, name: str = "", media_type: str = "") -> Self:
        """Make a document from its content, such as an upload.

        Args:
            data: The content.
            name: Its file name.
            media_type: Its type. By default, that is worked out from the name and the content.
        """
        return cls(url=data_url("", data), name=name, media_type=media_type)

    @property
    def data(self) -> bytes | None:
        """The content, or None if the document is at an address."""
        return base64.b64decode(self.url.partition(",")[2]) if self.url.startswith("data:") else None

    @property
    def text(self) -> str | None:
        """The content of a text file, or None for any other file, and for one at an address."""
        data = self.data if is_text(self.media_type) else None
        return None if data is None else data.decode(errors="replace")

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, given: Any) -> Any:
        """Fill in what was left out. A stored document passes through again, and must come out the same."""
        if not isinstance(given, dict):
            return given
        url, declared, name = given.get("url"), given.get("media_type") or "", given.get("name") or ""
        if not (isinstance(url, str) and isinstance(declared, str) and isinstance(name, str)):
            return given
        if url[:5].lower() == "data:":
            url, media_type = _normalised(url, declared, name)
        elif _ADDRESS.match(url):
            name = name or unquote(urlsplit(url).path.rpartition("/")[2])
            # Providers fetch few other kinds, and a PDF's address often has no extension.
            media_type = _bare(declared) or _guess(name) or PDF
        else:
            raise ValueError(
                f"a document's url starts with https: or data:, and {url[:60]!r} does not. "
                "For a file, use read_document(path)."
            )
        name = name or "document" + _EXTENSIONS.get(media_type, "")
        return {**given, "url": url, "media_type": media_type, "name": fix_surrogates(name)}

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        url = self.url if len(self.url) <= 200 else f"{self.url[:60]}..."
        return [("url", url), ("media_type", self.media_type), ("name", self.name)]


Documents = Annotated[SkipJsonSchema[tuple[Document, ...]], Field(exclude_if=not_, repr=False)]
"""The type of a `documents` field, in a class that was released without one. The keys of calls derive from such a
class's JSON, schema, `repr` and `dict`, so while the field is empty it is in none of them. See `fields_in_use`."""


def fields_in_use(self: BaseModel) -> Generator[tuple[str, Any], None, None]:
    """The `__iter__` of a class that has `Documents`."""
    return ((name, value) for name, value in BaseModel.__iter__(self) if name != "documents" or value)


def is_text(media_type: str) -> bool:
    return _TEXT.fullmatch(media_type) is not None


def data_url(media_type: str, data: bytes) -> str:
    charset = ";charset=utf-8" if is_text(media_type) else ""
    return f"data:{media_type}{charset};base64,{base64.b64encode(data).decode()}"


def _normalised(url: str, declared: str, name: str) -> tuple[str, str]:
    """A `data:` URL in base64, with any text as UTF-8, and its media type."""
    header, _, body = url[5:].partition(",")
    data = unquote_to_bytes(body)
    if header.lower().endswith(";base64"):
        try:
            data = base64.b64decode(b"".join(data.split()), validate=True)
        except ValueError as error:
            raise ValueError(
                f"the document's data: URL is not valid base64 ({error}). Use Document.from_bytes(data)."
            ) from None
    media_type = _bare(declared) or _bare(header) or _guess(name)
    if data.startswith(b"%PDF-"):
        media_type = PDF
    elif media_type == "application/vnd.ms-excel" and name.lower().endswith(".csv"):
        media_type = "text/csv"  # as browsers on Windows label it
    if header != f"{declared};charset=utf-8;base64" and (not media_type or is_text(media_type)):
        charsets = _CHARSET.findall(f"{declared};{header}")
        if (text := _decoded(data, charsets, is_html=media_type == "text/html")) is not None:
            media_type, data = media_type or "text/plain", text.encode(errors="replace")
        elif media_type or b"\0" not in data:  # or else it is a binary file of an unknown kind
            raise ValueError(
                f"{name or 'the document'!r} is not valid {charsets[0] if charsets else 'UTF-8'} text. It may be "
                "in another encoding, mix two, or be cut short. Save it as UTF-8, or name its encoding, as in "
                f'media_type="{media_type or "text/plain"}; charset=windows-1252".'
            )
    media_type = media_type or _UNKNOWN
    return data_url(media_type, data), media_type


def _decoded(data: bytes, charsets: list[str], *, is_html: bool) -> str | None:
    """None if the encoding could only be guessed, since a wrong guess garbles the text in silence."""
    from bs4 import UnicodeDammit

    if data in _EMPTY_FILES:  # which the library takes for a failure to decode
        return ""
    read = UnicodeDammit(data, charsets, user_encodings=["utf-8"], is_html=is_html)
    stated = ("utf-8", *charsets, read.detector.sniffed_encoding, read.detector.declared_encoding)
    is_guess = read.original_encoding not in map(read.find_codec, filter(None, stated))
    text = read.unicode_markup or ""
    is_unmarked_utf16 = "\0" in text and not charsets
    return None if is_guess or is_unmarked_utf16 or read.contains_replacement_characters else text


def _bare(media_type: str) -> str:
    """A media type without its parameters, or nothing if it says nothing."""
    bare = media_type.partition(";")[0].strip().lower()
    return bare if bare != _UNKNOWN and re.fullmatch(r"[\w.+-]+/[\w.+-]+", bare) else ""


def _guess(name: str) -> str:
    name = name.lower().replace(".jpeg", ".jpg")
    return next((kind for kind, ending in _EXTENSIONS.items() if name.endswith(ending)), "")
