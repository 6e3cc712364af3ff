"""Turns the bytes of an HTTP response, whole or streamed, into a reply or a failure."""

import codecs
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stateward.engine.core.errors import Failure
from stateward.engine.core.messages import Chunk, Reply
from stateward.engine.models.codec import ErrorInReply, ProtocolCodec
from stateward.engine.models.failures import failure_of
from stateward.engine.models.results import CUT_OFF
from stateward.engine.models.sse import EventSplitter
from stateward.engine.models.wire import json_or_text

_STREAM_START = re.compile(rb"(\xef\xbb\xbf)?\s{0,64}(data|event|id|retry)?:")


class ResponseReader:
    """Feeds one response to a codec. `redact` removes credentials from text that an error quotes."""

    def __init__(
        self, codec: ProtocolCodec, on_chunk: Callable[[Chunk], None] | None, redact: Callable[[str], str]
    ) -> None:
        self._codec, self._on_chunk, self._redact = codec, on_chunk, redact
        self._status = 0
        self._headers: Mapping[str, str] = {}
        self._events: EventSplitter | None = None
        self._body = bytearray()
        self._failure: Failure | None = None

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        self._status, self._headers = status, headers

    def feed(self, data: bytes) -> bool:
        """Read the next piece of the body. True if no more is needed."""
        if self._events is None:
            # A slow server may send blank lines first. They are dropped, or each chunk would scan them all again.
            self._body += data.lstrip() if not self._body or self._body == codecs.BOM_UTF8 else data
            # Detect a stream by its first bytes: servers give streams, and errors, the wrong content type.
            if self._status >= 300 or not _STREAM_START.match(self._body):
                return False
            self._events, data = EventSplitter(), bytes(self._body)
            self._body.clear()
        return any(self._read(name, text) for name, text in self._events.feed(data))

    def result(self, network_failure: Failure | None) -> Reply | Failure:
        """`network_failure` is the error that cut the response short, if any."""
        codec = self._codec
        text = self._body.decode("utf-8-sig", errors="replace")
        if self._status >= 300:
            return self._provider_failure(text)
        is_empty_stream = "event-stream" in self._headers.get("content-type", "") and not _is_json(text)
        if self._events is None and network_failure is None and not is_empty_stream:
            self._read("", text)
        elif self._events is not None and not (codec.ended or self._failure):
            for name, last in self._events.finish():
                if last == "[DONE]" or _is_json(last):
                    self._read(name, last)
        if codec.complete and self._failure is None:
            with self._catch_bad_reply(text):
                return codec.assemble().build(codec.endpoint.origin)
        cut_off = Failure("transient", CUT_OFF, code="cut_off")
        return self._failure or network_failure or cut_off

    def _read(self, name: str, text: str) -> bool:
        """Read an event or a whole body, and say whether that was the end."""
        codec = self._codec
        with self._catch_bad_reply(text):
            if self._events is not None and text.strip() == "[DONE]":
                codec.read_done()
            elif name not in ("ping", "keepalive"):
                self._dispatch(name, json_or_text(text))
        chunks = codec.take_chunks()
        if self._on_chunk is not None and self._failure is None:
            for chunk in chunks:
                self._on_chunk(chunk)
        return codec.ended or self._failure is not None

    def _dispatch(self, name: str, value: Any) -> None:
        first = value[0] if isinstance(value, list) and value else value
        fields = first if isinstance(first, dict) else {}
        if name == "error" or fields.get("error") or "error" in (fields.get("type"), fields.get("object")):
            raise ErrorInReply(value)
        if not isinstance(value, dict):
            raise ValueError("it is not a JSON object")
        if self._events is None:
            self._codec.read_body(value)
        else:
            self._codec.read_event(name, value)

    @contextmanager
    def _catch_bad_reply(self, text: str) -> Iterator[None]:
        try:
            yield
        except ErrorInReply as error:
            self._failure = self._provider_failure(json.dumps(error.args[0]))
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            self._failure = Failure(
                "transient",
                f"the reply cannot be read ({error}): {self._redact(text)[:200]!r}. "
                "Check that the base URL is the API's, and that the server speaks this protocol.",
                code="bad_reply",
            )

    def _provider_failure(self, text: str) -> Failure:
        # Redact before truncating, which could leave half a key that no longer matches.
        return failure_of(json_or_text(self._redact(text)), self._status, self._headers)


def _is_json(text: str) -> bool:
    return not isinstance(json_or_text(text), str)
