"""A tool-using assistant, whole or as states for a machine of your own."""

from stateward.machines.assistants.conversation import transcript
from stateward.machines.assistants.events import (
    ApprovalRequested,
    DegradedAnswer,
    DraftAnswer,
    HandedOver,
    Interrupt,
    QuestionAsked,
    ResultReady,
    RetryTurn,
    ToolAnswered,
    Trimmed,
)
from stateward.machines.assistants.turn import Turn

__all__ = [
    "ApprovalRequested",
    "DegradedAnswer",
    "DraftAnswer",
    "HandedOver",
    "Interrupt",
    "QuestionAsked",
    "ResultReady",
    "RetryTurn",
    "ToolAnswered",
    "Trimmed",
    "Turn",
    "transcript",
]
