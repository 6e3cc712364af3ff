"""The conversation, folded from a run's events.

However a turn stops, the fold gives each tool call exactly one result before it adds any other message. So the
messages are always valid for any provider, and no state has to clean up after another.
"""

import itertools
from dataclasses import dataclass, field
from typing import Literal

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
    UserQueryReceived,
    fold,
)
from stateward.engine.hooks import trim
from stateward.machines.assistants.calls_made import CallsMade
from stateward.machines.assistants.endings import WITHDRAWALS, cancelled_in, ending_of, unanswered
from stateward.machines.assistants.events import (
    AnswerDrafted,
    AnswersHeld,
    ApprovalsNeeded,
    DoubtRaised,
    HandedOver,
    Interrupt,
    ResultReady,
    ToolAnswered,
    ToolsAnswered,
    ToolsRequested,
    Trimmed,
    TurnLeft,
    TurnResumed,
    answered,
)
from stateward.machines.assistants.omissions import omitted

OVERFLOW = "context_overflow"
_UNANSWERED = Message(role="assistant", content="[Stopped before answering.]")
_TOO_LONG = Message(role="user", content="[A message that was too long to read.]")


@dataclass
class Conversation:
    """What an assistant's states need to know of the chat so far."""

    history: list[Message] | None = None
    """Every message, untrimmed. Only `transcript` needs it, so the fold that snapshots hold leaves it None."""
    window: list[Message] = field(default_factory=list)
    """What the model is sent. Between trims it only grows, which keeps a provider's prompt cache warm."""
    untrimmed: list[Message] | None = None
    """The window before a trim that the model has yet to accept. A trim that does not help is undone."""
    last_trim: Trimmed | None = None
    """The latest trim that the model has yet to accept."""
    overflowed: list[Message] = field(default_factory=list)
    """The last window that was too long, until it is trimmed."""
    accepted: int = 0
    """How many messages at the start of the untrimmed window a model has taken, or came as history."""
    stopped_by: str | None = None
    """The kind of failure that last handed a turn over, if no model has replied since."""
    calling: Message | None = None
    """The reply whose tool calls are under way."""
    answers: dict[int, ToolAnswered] = field(default_factory=dict)
    """The results of those calls so far, by index."""
    sent_for_approval: frozenset[int] = frozenset()
    made: CallsMade = field(default_factory=CallsMade)
    reply: Message | None = None
    partial: str = ""
    """What a user may have seen of an answer that did not finish."""
    stopped: bool = False
    before_stop: tuple[Message, ...] | None = None
    """If stopping added or replaced the window's last message: what was there, to put back if the turn resumes."""
    left_by: int | None = None
    """The index of the call whose event left the turn. Its result has not been sent, so it can be replaced."""
    is_replaced: bool = False
    left_over: tuple[str, ...] = ()
    """The keys of the last reply's calls that returned events, if the turn stopped before taking any."""
    unread: list[str] = field(default_factory=list)
    """The content of each `ResultReady` that is not in the window yet."""
    is_query_unsent: bool = False
    """Whether the window ends in a query that can still be added to."""
    held: Literal["drafting", "checking"] | None = None
    """In a turn with a check: whether the model is writing a draft, or the check has one."""

    @property
    def must_resume(self) -> bool:
        """Whether the window is unfit to send until there has been a `TurnResumed`."""
        return self.calling is not None or self.stopped or bool(self.unread)

    @property
    def ends_in_withdrawal(self) -> bool:
        """Whether a call of the last reply was cancelled unapproved, and no model has answered since."""
        closed = itertools.takewhile(lambda message: message.role == "tool", reversed(self.window))
        told = [*(m.content for m in closed), *(r.content for r in self.answers.values())]
        return any(content in WITHDRAWALS for content in told)

    def apply(self, event: Event) -> None:
        match event:
            case LLMResponseReceived() | LLMRequestFailed() if self.held == "checking":
                pass  # the check's own model, such as a judge
            case LLMResponseReceived():
                self.reply, self.partial, self.untrimmed = event.reply.message, "", None
                self.accepted, self.last_trim, self.stopped_by = len(self.window), None, None
                self.overflowed, self.left_over = [], ()
            case ToolsRequested() if not event.is_left_over:
                self._add(event.message)
                if self.held and self.history is not None:  # its text met no check
                    self.history[-1] = event.message.model_copy(update={"content": ""})
                self.held = None
            case ToolsAnswered():
                for result in event.results:
                    self._answer(result)
                self._finish_calls()
            case UserQueryReceived():
                self._begin_turn(event)
            case ToolAnswered():
                self._answer(event)
            case DoubtRaised():
                self.made.settles[event.index] = event.signatures
            case ApprovalsNeeded():
                self.sent_for_approval = frozenset(call.index for call in event.calls)
            case ChildEnded() if event.spawn:  # it is no call's
                pass
            case ChildEnded() if event.child.type == ToolAnswered.__tag__:
                self._answer(ToolAnswered.model_validate_json(event.child.payload))
            # The first release stored no `event_class`. Its chats keep the wording that the model was given then,
            # since the key of a model call derives from its prompt.
            case ChildEnded() if event.child.status == "cancelled" and event.child.event_class is not None:
                self._answer_cancelled(event.child)
            case FinalResponseReady():
                # Prefer the model's own message, which has its reasoning, unless a hook rewrote the answer.
                same = self.reply if self.reply and not self.reply.tool_calls else None
                if same is None or same.content != event.content:
                    same = Message(role="assistant", content=event.content)
                self._add(same)
                self.held = None
            case TurnLeft() if event.index in self.answers:
                self.left_by, self.is_replaced = event.index, False
            case ResultReady():
                self._tell(event.content)
            case TurnResumed():
                self._resume()
            case Trimmed():
                self.untrimmed, self.window = self.whole, self.after(event)
                self.last_trim, self.overflowed = event, []
            case Failed() if event.code == OVERFLOW:
                self.overflowed = self.window
                self._undo_trim()
            case Failed() if self._is_searching and event.kind not in ("transient", "invalid"):
                self._undo_trim()
            case HandedOver() if self.held == "checking":  # the conversation was not at fault
                self.stopped, self.overflowed = True, []
            case HandedOver():
                if event.code == OVERFLOW and self.window[-1].role == "user":
                    self.before_stop = (self.window[-1],)
                    self.window[-1] = _TOO_LONG  # or it would push out all that came before it
                self.stopped, self.stopped_by, self.overflowed = True, event.kind, []
            case Interrupt() | Cancelled():
                self.stopped = True
            case LLMRequestFailed():
                self.partial = event.partial if event.kind == "transient" and not self.held else ""
                self.is_query_unsent = False
            case AnswersHeld():
                self.held = "drafting"
            case AnswerDrafted():
                self.held, self.is_query_unsent = "checking", False
        if self.stopped and self.partial.strip():  # the two may be recorded in either order
            self._add(Message(role="assistant", content=f"{self.partial} [interrupted]"))
            self.partial, self.before_stop = "", ()

    @property
    def whole(self) -> list[Message]:
        """The window without any trim that the model has yet to accept."""
        return self.untrimmed or self.window

    def after(self, step: Trimmed) -> list[Message]:
        """What the window would be after this trim."""
        window = omitted(self.whole, self.accepted, step.without)
        return window if step.tokens is None else trim(window, tokens=step.tokens, note=step.noted)

    def transcript(self) -> list[Message]:
        """Every message, with calls still under way shown as cancelled."""
        return [*(self.history or ()), *map(self._tool_message, self._results())]

    @property
    def _is_searching(self) -> bool:
        return self.last_trim is not None and self.last_trim.step > 0

    def _undo_trim(self) -> None:
        self.window, self.untrimmed = self.whole, None

    def _begin_turn(self, query: UserQueryReceived) -> None:
        if self._is_searching:
            self._undo_trim()
        for message in query.history:
            self._add_from_history(message)
        self._finish_calls()
        if query.history or self.untrimmed:
            self.accepted = len(self.window)
        self.last_trim, self.overflowed = None, []
        self._add_from_user(
            Message(role="user", content=query.content, images=query.images, documents=query.documents)
        )
        self.is_query_unsent, self.held = True, None
        self.made = CallsMade(self.made.in_doubt)
        self.reply, self.partial, self.stopped, self.untrimmed = None, "", False, None

    def _tell(self, content: str) -> None:
        if self.left_by is None:
            return self.unread.append(content)
        result = self.answers[self.left_by]
        content = f"{result.content}\n\n{content}" if self.is_replaced else content
        self.answers[self.left_by], self.is_replaced = result.model_copy(update={"content": content}), True

    def _resume(self) -> None:
        """Make the window fit to send, changing nothing that a model has been sent."""
        if self._is_searching:
            self._undo_trim()
        self.untrimmed = self.last_trim = None
        if self.before_stop is not None:
            self.window[-1:] = self.before_stop
            if self.history is not None and not self.before_stop:
                self.history.pop()
        self._finish_calls()
        if self.unread and self.is_query_unsent and not self.stopped:
            query = self.window[-1]
            self.window[-1] = query.model_copy(update={"content": "\n\n".join([query.content, *self.unread])})
            if self.history is not None:
                self.history[-1] = self.window[-1]
        elif self.unread:
            self._add_from_user(Message(role="user", content="\n\n".join(self.unread)))
        if self.stopped:  # or it would be stopped again at once, for the same calls
            self.made.count_afresh()
        self.unread, self.partial, self.before_stop, self.held = [], "", None, None
        self.stopped = self.is_query_unsent = False

    def _add_from_user(self, message: Message) -> None:
        self._finish_calls()
        if self.window and self.window[-1].role in ("user", "tool"):
            self.window.append(_UNANSWERED)  # many chat templates insist that the two sides take turns
        self._add(message)

    def _add_from_history(self, message: Message) -> None:
        """Add a message of `UserQueryReceived.history`. A result with no call is dropped: providers reject it."""
        if message.role != "tool":
            return self._add(message)
        for index, call in enumerate(self.calling.tool_calls if self.calling else ()):
            if call.id == message.call_id and index not in self.answers:
                self.answers[index] = answered(index, call, ending_of(message), message.content, message)
                break

    def _add(self, message: Message) -> None:
        self._finish_calls()
        self._append(message)
        self.calling = message if message.tool_calls else None

    def _append(self, message: Message) -> None:
        self.window.append(message)
        self.before_stop, self.is_query_unsent = None, False
        if self.untrimmed and self._is_searching:
            self.untrimmed.append(message)
        if self.history is not None:
            self.history.append(message)

    def _answer(self, result: ToolAnswered) -> None:
        if self.calling is not None and result.index < len(self.calling.tool_calls):
            self.answers[result.index] = result

    def _answer_cancelled(self, child: Child) -> None:
        if self.calling is None or child.index >= len(self.sent_for_approval):
            return  # it is the child of some other `Each`
        index = sorted(self.sent_for_approval)[child.index]
        self.answers.setdefault(index, cancelled_in(child.state, index, self.calling.tool_calls[index]))

    def _finish_calls(self) -> None:
        if self.calling is None:
            return
        results = self._results()
        for result in results:
            self._append(self._tool_message(result))
        self.made.add(self.calling.tool_calls, results)
        if self.stopped and self.left_by is None:
            self.left_over = tuple(each.event_call for each in results if each.event_call)
        self.calling, self.answers, self.sent_for_approval = None, {}, frozenset()
        self.left_by = None

    def _results(self) -> list[ToolAnswered]:
        return [
            self.answers.get(index) or unanswered(index, call, index in self.sent_for_approval)
            for index, call in enumerate(self.calling.tool_calls if self.calling else ())
        ]

    def _tool_message(self, result: ToolAnswered) -> Message:
        assert self.calling is not None
        return Message(
            role="tool",
            content=result.content,
            images=result.images,
            documents=result.documents,
            call_id=self.calling.tool_calls[result.index].id,
            is_error=result.ending != "ok",
        )


_EVENTS = (
    *(UserQueryReceived, LLMResponseReceived, LLMRequestFailed, FinalResponseReady, Trimmed),
    *(ToolsRequested, ToolAnswered, ToolsAnswered, ApprovalsNeeded, DoubtRaised, ChildEnded),
    *(Interrupt, Cancelled, HandedOver, Failed),
    *(TurnLeft, ResultReady, TurnResumed, AnswersHeld, AnswerDrafted),
)


@fold(*_EVENTS, start=None)
def conversation(so_far: Conversation | None, event: Event) -> Conversation | None:
    so_far = so_far or Conversation()
    so_far.apply(event)
    return so_far


conversation._is_cached = True
_with_history = fold(*_EVENTS, start=Conversation(history=[]))(conversation._step)


def conversation_in(log: Log) -> Conversation:
    return log.fold(conversation) or Conversation()


def transcript(source: Outcome | Log) -> list[Message]:
    """A run's whole conversation, as messages.

    It has every message, even those that were trimmed from the model's prompt, but not the system prompt. A tool
    call that is still under way is shown as cancelled. In a turn with a `check`, a message that calls tools has no
    text, since that text was never checked.

    To carry a chat that has ended into a new run, pass the result as `UserQueryReceived(history=...)`.

    Args:
        source: The run's `Outcome`, or its log, such as `run.log` inside an activity.

    Example:
        ::

            from stateward.engine import Agent, UserQueryReceived
            from stateward.engine.testing import ScriptedModel
            from stateward.machines import assistant
            from stateward.machines.assistants import transcript

            with Agent(assistant(ScriptedModel("Hello."))) as agent:
                messages = transcript(agent.run(UserQueryReceived(content="Hi")))
            assert [(m.role, m.content) for m in messages] == [("user", "Hi"), ("assistant", "Hello.")]
    """
    whole = (source if isinstance(source, Log) else source.log).fold(_with_history)
    return whole.transcript() if whole else []
