"""The conversation, folded from a run's events.

Whatever stops a turn, the fold gives each call exactly one result before anything else is said. So the
messages are fit to send to any provider, and no state has to tidy up after another.
"""

import json
from dataclasses import dataclass, field

from stateward.engine import (
    Cancelled,
    Child,
    ChildEnded,
    Event,
    Failed,
    FinalResponseReady,
    LLMRequestFailed,
    LLMResponseReceived,
    Log,
    Message,
    Outcome,
    ToolCall,
    UserQueryReceived,
    fold,
)
from stateward.engine.hooks import estimate_tokens, trim
from stateward.machines.assistants.events import (
    ApprovalsNeeded,
    Ending,
    HandedOver,
    Interrupt,
    ToolAnswered,
    ToolsAnswered,
    ToolsRequested,
    Trimmed,
)

OVERFLOW = "context_overflow"
IN_DOUBT = "It may or may not have taken effect, so do not simply call it again."
_CANCELLED = f"The call was cancelled before it gave a result. {IN_DOUBT}"
_UNAPPROVED = "The call was cancelled. It needed approval, and had no effect unless that had just been given."
_WITHDRAWN = "The call was cancelled before anyone approved it, so it was not made."
_STATES_WITHOUT_APPROVAL = ("awaiting_approval", "decline")
_UNANSWERED = Message(role="assistant", content="[Stopped before answering.]")
_TOO_LONG = Message(role="user", content="[A message that was too long to read.]")

Signature = tuple[str, str]


def _number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value


_read, _write = json.JSONDecoder(parse_float=_number).decode, json.JSONEncoder(sort_keys=True).encode


def signature(name: str, arguments: str) -> Signature:
    """What two calls share if they ask for the same thing, however the JSON is laid out."""
    try:
        return name, _write(_read(arguments.strip() or "{}"))
    except (ValueError, RecursionError):
        return name, arguments


def _ending_of(result: Message) -> Ending:
    if IN_DOUBT in result.content or result.content == _UNAPPROVED:
        return "unknown"
    return "error" if result.is_error else "ok"


@dataclass
class Conversation:
    messages: list[Message] = field(default_factory=list)
    window: list[Message] = field(default_factory=list)
    """What the model is sent. Between trims it only grows, which keeps a provider's prompt cache warm."""
    untrimmed: list[Message] | None = None
    """The window before a trim that the model has yet to accept. A trim that does not help is undone."""
    refused: int = 0
    """The size of the last window that was too long."""
    asking: Message | None = None
    """The reply whose calls are under way."""
    answers: dict[int, ToolAnswered] = field(default_factory=dict)
    held: frozenset[int] = frozenset()
    """Which of its calls went for approval."""
    doubtful: set[Signature] = field(default_factory=set)
    """Calls that may have taken effect unseen."""
    results: list[ToolAnswered] = field(default_factory=list)
    """This turn's successes."""
    made: list[tuple[str, str, str]] = field(default_factory=list)
    """This turn's calls: each one's name, arguments and result."""
    counted: int = 0
    """How many of those are in `repeats`, which is a cache that `times` fills."""
    repeats: dict[Signature, tuple[str, int]] = field(default_factory=dict)
    """Each call's last result, and how many times running it has given that."""
    botched: int = 0
    """How many replies running have had a call that could not be made."""
    reply: Message | None = None
    cut_short: str = ""
    """What a user may have seen of an answer that did not finish."""
    stopped: bool = False

    def hear(self, event: Event) -> None:
        match event:
            case LLMResponseReceived():
                self.reply, self.cut_short, self.untrimmed = event.reply.message, "", None
            case ToolsRequested():
                self._say(event.message)
            case ToolsAnswered():
                for result in event.results:
                    self._answer(result)
                self._close()
            case UserQueryReceived():
                self._begin(event)
            case ToolAnswered():
                self._answer(event)
            case ApprovalsNeeded():
                self.held = frozenset(call.index for call in event.calls)
            case ChildEnded() if event.child.type == ToolAnswered.__tag__:
                self._answer(ToolAnswered.model_validate_json(event.child.payload))
            # The first release stored no `event_class`. Its chats keep the words that they were told, since the
            # key of a model call derives from its prompt.
            case ChildEnded() if event.child.status == "cancelled" and event.child.event_class is not None:
                self._answer_cancelled(event.child)
            case FinalResponseReady():
                # The reply has reasoning to send back; but if a hook rewrote it, the user saw the rewrite.
                same = self.reply if self.reply and not self.reply.tool_calls else None
                if same is None or same.content != event.content:
                    same = Message(role="assistant", content=event.content)
                self._say(same)
            case Trimmed():
                self.untrimmed, self.window = self.window, trim(self.window, tokens=event.tokens)
            case Failed() if event.code == OVERFLOW:
                self.refused = estimate_tokens(self.window)
                self.window, self.untrimmed = self.untrimmed or self.window, None
            case HandedOver() if event.code == OVERFLOW and self.window[-1].role == "user":
                self.window[-1] = _TOO_LONG  # or it would push out all that came before it
                self.stopped = True
            case Interrupt() | Cancelled() | HandedOver():
                self.stopped = True
            case LLMRequestFailed():
                self.cut_short = event.partial if event.kind == "transient" else ""
        if self.stopped and self.cut_short.strip():  # the two may be recorded in either order
            self._say(Message(role="assistant", content=f"{self.cut_short} [interrupted]"))
            self.cut_short = ""

    def transcript(self) -> list[Message]:
        """All that was said, with calls still under way shown as cancelled."""
        return [*self.messages, *map(self._message, self._endings())]

    def times(self, call: ToolCall) -> int:
        """How many times running this call has given the same result in this turn."""
        for name, arguments, content in self.made[self.counted :]:
            last, times = self.repeats.get(asked := signature(name, arguments), ("", 0))
            self.repeats[asked] = (content, times + 1 if last == content else 1)
        self.counted = len(self.made)
        return self.repeats.get(signature(call.name, call.arguments), ("", 0))[1]

    def _begin(self, query: UserQueryReceived) -> None:
        for message in query.history:
            self._recall(message)
        self._close()
        if self.window and self.window[-1].role in ("user", "tool"):
            self.window.append(_UNANSWERED)  # many chat templates insist that the two sides take turns
        self._say(Message(role="user", content=query.content, images=query.images))
        self.results, self.made, self.repeats, self.counted, self.botched = [], [], {}, 0, 0
        self.reply, self.cut_short, self.stopped, self.untrimmed = None, "", False, None

    def _recall(self, message: Message) -> None:
        """Take in a message from elsewhere. A result with no call is dropped, as no provider would take it."""
        if message.role != "tool":
            return self._say(message)
        for index, call in enumerate(self.asking.tool_calls if self.asking else ()):
            if call.id == message.call_id and index not in self.answers:
                self.answers[index] = ToolAnswered(
                    index=index,
                    name=call.name,
                    arguments=call.arguments,
                    ending=_ending_of(message),
                    content=message.content,
                    images=message.images,
                )
                break

    def _say(self, message: Message) -> None:
        self._close()
        self.messages.append(message)
        self.window.append(message)
        self.asking = message if message.tool_calls else None

    def _answer(self, result: ToolAnswered) -> None:
        if self.asking is not None and result.index < len(self.asking.tool_calls):
            self.answers[result.index] = result

    def _answer_cancelled(self, child: Child) -> None:
        if self.asking is None or child.index >= len(self.held):  # it is the child of some other `Each`
            return
        index = sorted(self.held)[child.index]
        call, was_approved = self.asking.tool_calls[index], child.state not in _STATES_WITHOUT_APPROVAL
        self.answers.setdefault(
            index,
            ToolAnswered(
                index=index,
                name=call.name,
                arguments=call.arguments,
                ending="unknown" if was_approved else "rejected",
                content=_CANCELLED if was_approved else _WITHDRAWN,
            ),
        )

    def _close(self) -> None:
        if self.asking is None:
            return
        endings = self._endings()
        for call, result in zip(self.asking.tool_calls, endings, strict=True):
            self.messages.append(message := self._message(result))
            self.window.append(message)
            self.made.append((call.name, call.arguments, result.content))
            if result.ending == "unknown":
                self.doubtful |= {signature(call.name, text) for text in (call.arguments, result.arguments)}
            elif result.ending == "ok":
                if self.doubtful:
                    self.doubtful.discard(signature(call.name, result.arguments))
                self.results.append(result)
        self.botched = self.botched + 1 if any(result.ending == "invalid" for result in endings) else 0
        self.asking, self.answers, self.held = None, {}, frozenset()

    def _endings(self) -> list[ToolAnswered]:
        return [
            self.answers.get(index)
            or ToolAnswered(
                index=index,
                name=call.name,
                arguments=call.arguments,
                ending="unknown",
                content=_UNAPPROVED if index in self.held else _CANCELLED,
            )
            for index, call in enumerate(self.asking.tool_calls if self.asking else ())
        ]

    def _message(self, result: ToolAnswered) -> Message:
        assert self.asking is not None
        return Message(
            role="tool",
            content=result.content,
            images=result.images,
            call_id=self.asking.tool_calls[result.index].id,
            is_error=result.ending != "ok",
        )


@fold(
    *(UserQueryReceived, LLMResponseReceived, LLMRequestFailed, FinalResponseReady, Trimmed),
    *(ToolsRequested, ToolAnswered, ToolsAnswered, ApprovalsNeeded, ChildEnded),
    *(Interrupt, Cancelled, HandedOver, Failed),
    start=None,
)
def conversation(so_far: Conversation | None, event: Event) -> Conversation | None:
    so_far = so_far or Conversation()
    so_far.hear(event)
    return so_far


def talk(log: Log) -> Conversation:
    return log.fold(conversation) or Conversation()


def transcript(source: Outcome | Log) -> list[Message]:
    """A run's conversation, untrimmed and without the system prompt. A call under way is shown as cancelled.

    Pass it as `UserQueryReceived(history=...)` to carry on in a new run from one that has ended.
    """
    return talk(source if isinstance(source, Log) else source.log).transcript()
