"""Making a conversation shorter, in ways that every provider still accepts."""

from collections.abc import Callable, Iterable, Sequence

from stateward.engine.core.documents import Document, is_text
from stateward.engine.core.messages import Message

Count = Callable[[Sequence[Message]], int]

_PER_MESSAGE = 4
_PER_IMAGE = 1_000
_PER_FILE = 2_000
SHORTEST = 200


def estimate_tokens(messages: Iterable[Message]) -> int:
    """A rough count, with no tokenizer: one token for every four bytes of UTF-8, and 1,000 for an image.

    A text document counts as its text. Any other counts as 2,000, about a page, or one for every 50 bytes if that
    is more.
    """
    total = 0
    for message in messages:
        text = message.content + "".join(call.name + call.arguments for call in message.tool_calls)
        total += _PER_MESSAGE + -(-len(text.encode(errors="replace")) // 4) + _PER_IMAGE * len(message.images)
        if message.documents:
            total += sum(map(_document_tokens, message.documents))
    return total


def _document_tokens(document: Document) -> int:
    if not document.url.startswith("data:"):
        return _PER_FILE
    size = len(document.url) * 3 // 4
    return size // 4 if is_text(document.media_type) else max(_PER_FILE, size // 50)


def trim(
    messages: Sequence[Message],
    *,
    tokens: int | None = None,
    keep: int | None = None,
    count: Count = estimate_tokens,
) -> list[Message]:
    """The newest part of a conversation that fits in `tokens` and has at most `keep` messages.

    A call stays or goes with its results, and what is left begins with a user's message. System messages
    (which `keep` does not count), the user's last message and the last exchange always stay. If those alone
    are over `tokens`, their tool results lose their middles; so the result may still be too long.
    """
    kept = [messages[index] for index in kept_indices(messages, tokens, keep, count)]
    return kept if tokens is None else shorten_results(kept, tokens, count)


def kept_indices(
    messages: Sequence[Message], tokens: int | None, keep: int | None, count: Count
) -> list[int]:
    """The indices of the messages that `trim` keeps. An exchange is a message with its tool results, if any."""
    exchanges: list[list[int]] = []
    for index, message in enumerate(messages):
        if message.role == "tool" and exchanges:
            exchanges[-1].append(index)
        elif message.role != "system":
            exchanges.append([index])

    def tokens_of(indices: Iterable[int]) -> int:
        return 0 if tokens is None else count([messages[index] for index in sorted(indices)])

    questions = [place for place, exchange in enumerate(exchanges) if messages[exchange[0]].role == "user"]
    always = {*questions[-1:], len(exchanges) - 1} if exchanges else set()
    kept = {index for place in always for index in exchanges[place]}
    length = len(kept)
    kept.update(index for index, message in enumerate(messages) if message.role == "system")
    size, oldest = tokens_of(kept), len(exchanges)
    for place in reversed(range(len(exchanges))):
        if place not in always:
            length += len(exchanges[place])
            size += tokens_of(exchanges[place])
            if (keep is not None and length > keep) or (tokens is not None and size > tokens):
                break
        oldest = place
    if oldest:  # begin with a user's message, if there is a later one
        oldest = next((place for place in questions if place >= oldest), oldest)
    return sorted(kept.union(*exchanges[oldest:]))


def shorten_results(messages: list[Message], tokens: int, count: Count) -> list[Message]:
    """Clip the tool results, a quarter more each time, until the messages fit or the results are `SHORTEST`."""
    longest = max((len(message.content) for message in messages if message.role == "tool"), default=0)
    shorter = messages
    while longest > SHORTEST and count(shorter) > tokens:
        longest = max(longest * 3 // 4, SHORTEST)
        shorter = [
            m.model_copy(update={"content": clipped(m.content, longest)}) if m.role == "tool" else m
            for m in messages
        ]
    return shorter


def clipped(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    half = (length - 40) // 2  # the note takes the rest
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
