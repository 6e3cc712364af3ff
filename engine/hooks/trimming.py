"""Making a conversation shorter, in ways that every provider still accepts."""

from collections.abc import Callable, Iterable, Sequence

from stateward.engine.core.documents import Document, is_text
from stateward.engine.core.messages import Message
from stateward.engine.hooks.notes import Note, calls_in, clipped

Count = Callable[[Sequence[Message]], int]

_PER_MESSAGE = 4
_PER_IMAGE = 1_000
_PER_FILE = 2_000
SHORTEST = 200
REFUSED = "That answer was refused: "
"""How the message begins that `run.ask` adds to a prompt for a corrected try."""


def estimate_tokens(messages: Iterable[Message]) -> int:
    """Count the tokens in some messages roughly, with no tokenizer.

    Text counts as one token for every four bytes of UTF-8. Each message adds 4, and each image 1,000. A text
    document counts as its text. Any other document counts as 2,000, which is about a page, or as one token for
    every 50 bytes if that is more.

    Args:
        messages: The messages to count.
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
    note: bool = False,
) -> list[Message]:
    """Return the newest part of a conversation that fits within limits, in a form that every provider accepts.

    A tool call stays or goes together with its results, and what is left begins with a user's message. System
    messages, the user's last message and the very last message (with its call, if it is a tool's result) always
    stay. If those alone are over `tokens`, their tool results lose their middles, and what is returned may still be
    too long.

    Args:
        messages: The conversation, which is not changed.
        tokens: The most tokens that the result may have.
        keep: The most messages that it may have, not counting system messages and the note.
        count: A function from a list of messages to their number of tokens, such as a tokenizer's.
        note: Pass True for a model that has tools, or it may repeat a call that it can no longer see. Two messages
            at the start then say that something is left out. They list every dropped call of the last turn, and
            those of earlier turns as room allows. The last turn's results are also shortened before any of its
            calls is dropped.

    Example:
        ::

            from stateward.engine import Message
            from stateward.engine.hooks import trim

            chat = [
                Message(role="user", content="Hi"),
                Message(role="assistant", content="Hello."),
                Message(role="user", content="Where is order 7?"),
            ]
            assert trim(chat, keep=2) == chat[-1:]
    """
    if note:
        return _trim_with_note(messages, tokens, keep, count)
    kept = [messages[index] for index in kept_indices(messages, tokens, keep, count)]
    return kept if tokens is None else shorten_results(kept, tokens, count)


def _trim_with_note(
    given: Sequence[Message], tokens: int | None, keep: int | None, count: Count
) -> list[Message]:
    if keep is None and (tokens is None or count(given) <= tokens):
        return list(given)
    old, messages = Note.taken_from(given)
    query = last_query(messages)
    if tokens is not None and count(given) > tokens:
        messages = _with_large_results_cut(messages, query, tokens, count)
    room, step = tokens, 0
    while True:
        kept = kept_indices(messages, room, keep, count)
        kept = sorted({*kept, query}) if messages else kept
        shorter = [messages[index] for index in kept]
        size = count(shorter)
        if old or len(kept) < len(messages):
            characters = 4_000 if tokens is None else tokens  # which is about a quarter of the prompt
            shorter = _note_of(messages, set(kept), query, old or Note()).put_in(shorter, characters)
        if tokens is None or (over := count(shorter) - tokens) <= 0:
            return shorter
        if room == 0:
            return shorten_results(shorter, tokens, count)
        step = max(over, 2 * step)  # the note needs room, and grows with what makes room for it
        room = max(min(size, tokens) - step, 0)


def last_query(messages: Sequence[Message]) -> int:
    """The index of the message that began the turn under way."""
    users = (index for index in reversed(range(len(messages))) if messages[index].role == "user")
    return next((index for index in users if not messages[index].content.startswith(REFUSED)), 0)


def _with_large_results_cut(messages: list[Message], query: int, tokens: int, count: Count) -> list[Message]:
    """If the last turn is too long by itself, cut its results, leaving up to a quarter of the room for other turns."""
    before, turn = messages[:query], messages[query:]
    room = tokens - count([message for message in before if message.role == "system"])
    if count(turn) <= room:
        return messages
    others = count([message for message in before if message.role != "system"])
    least = max(SHORTEST, room)  # in characters: a result of under a quarter of the room is not large
    return [*before, *shorten_results(turn, room - min(others, room // 4), count, least)]


def _note_of(messages: Sequence[Message], kept: set[int], query: int, old: Note) -> Note:
    first = next((index for index, message in enumerate(messages) if message.role != "system"), 0)
    before = calls_in([messages[index] for index in range(query) if index not in kept])
    since = calls_in([messages[index] for index in range(query, len(messages)) if index not in kept])
    if first in kept:  # the same message follows the note as before
        return Note([*old.earlier, *before], [*old.current, *since], old.unlisted)
    return Note([*old.earlier, *old.current, *before], since, old.unlisted)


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


def shorten_results(
    messages: list[Message], tokens: int, count: Count, least: int = SHORTEST
) -> list[Message]:
    """Clip the tool results, a quarter more each time, until the messages fit or the results are `least` long."""
    longest = max((len(message.content) for message in messages if message.role == "tool"), default=0)
    shorter = messages
    while longest > least and count(shorter) > tokens:
        longest = max(longest * 3 // 4, least)
        shorter = [
            m.model_copy(update={"content": clipped(m.content, longest)}) if m.role == "tool" else m
            for m in messages
        ]
    return shorter
