"""What the model is told of a cancelled call. The prompts of stored chats hold these words, so they cannot change."""

from stateward.engine import Message, ToolCall
from stateward.machines.assistants.events import Ending, ToolAnswered, answered

IN_DOUBT = "It may or may not have taken effect, so do not simply call it again."
_CANCELLED = f"The call was cancelled before it gave a result. {IN_DOUBT}"
_UNAPPROVED = "The call was cancelled. It needed approval, and had no effect unless that had just been given."
_WITHDRAWN = "The call was cancelled before anyone approved it, so it was not made."
_QUESTION_WITHDRAWN = "The tool asked a question, which was withdrawn unanswered, so it went no further."
WITHDRAWALS = (_WITHDRAWN, _QUESTION_WITHDRAWN)
_STATES_WITHOUT_APPROVAL = ("route", "awaiting_approval", "review", "decline")
_STATES_WITHOUT_ANSWER = ("awaiting_answer", "drop_question")


def cancelled_in(state: str, index: int, call: ToolCall) -> ToolAnswered:
    """The result of a call whose child run was cancelled in this state."""
    if state in _STATES_WITHOUT_ANSWER:
        return answered(index, call, "rejected", _QUESTION_WITHDRAWN)
    if state in _STATES_WITHOUT_APPROVAL:
        return answered(index, call, "rejected", _WITHDRAWN)
    return answered(index, call, "unknown", _CANCELLED)


def unanswered(index: int, call: ToolCall, needed_approval: bool) -> ToolAnswered:
    """The result of a call of which nothing is known."""
    return answered(index, call, "unknown", _UNAPPROVED if needed_approval else _CANCELLED)


def ending_of(result: Message) -> Ending:
    """For a result in a query's `history`."""
    if IN_DOUBT in result.content or result.content == _UNAPPROVED:
        return "unknown"
    return "error" if result.is_error else "ok"
