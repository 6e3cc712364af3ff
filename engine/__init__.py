"""Run each query to an agent as an explicit finite-state machine."""

from typing import TYPE_CHECKING

from stateward.engine.core.approvers import Approver
from stateward.engine.core.documents import Document
from stateward.engine.core.doubts import CallChecked
from stateward.engine.core.errors import (
    DefinitionError,
    EventRefused,
    Failure,
    MachineChanged,
    NotStorable,
    RunNotFound,
    StatewardError,
    StoreError,
)
from stateward.engine.core.events import Cancelled, Event, Failed, NotDone, Started, Timeout
from stateward.engine.core.joins import Child, ChildEnded, Joined, Spawned
from stateward.engine.core.limits import Limits, Price
from stateward.engine.core.log import Fold, Log, fold
from stateward.engine.core.machine import Machine, Rows
from stateward.engine.core.messages import (
    Chunk,
    Image,
    Message,
    Model,
    Reply,
    Request,
    Schema,
    ToolCall,
    Usage,
)
from stateward.engine.core.proof.requirements import followed_by
from stateward.engine.core.questions import Question
from stateward.engine.core.records import Record
from stateward.engine.core.recover import Retry, recover
from stateward.engine.core.routing import Choice, anywhere
from stateward.engine.core.run import Memo, Memory, Run
from stateward.engine.core.states import Each, Final, Group, Spawn, State, state
from stateward.engine.core.vocabulary import (
    AgentThought,
    Approve,
    DraftResponseReady,
    EventSent,
    FinalResponseReady,
    HookActed,
    LLMRequestFailed,
    LLMRequestSent,
    LLMResponseReceived,
    MemoryRead,
    MemoryWritten,
    Reject,
    Respond,
    ToolCallFailed,
    ToolCallPaused,
    ToolCallRequested,
    ToolCallResumed,
    ToolCallSucceeded,
    UserQueryReceived,
)
from stateward.engine.hooks.hook import Call, Hook, Proceed, hook
from stateward.engine.journal.memory import MemoryStore
from stateward.engine.journal.sqlite import SQLiteStore
from stateward.engine.lazy import on_first_use
from stateward.engine.models.names import model
from stateward.engine.runtime.agent import Agent
from stateward.engine.runtime.archive import Archive
from stateward.engine.runtime.bus import DeadLetter, SubscriberFailed, Subscription, Transition
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.tls import ssl_context
from stateward.engine.tools.decorator import tool
from stateward.engine.tools.rules import at_most_once, only_after, only_if
from stateward.engine.tools.tool import Tool

__all__ = [
    "Agent",
    "AgentThought",
    "App",
    "Applied",
    "Approve",
    "Approver",
    "Archive",
    "BadInput",
    "Call",
    "CallChecked",
    "Cancelled",
    "Child",
    "ChildEnded",
    "Choice",
    "Chunk",
    "DeadLetter",
    "DefinitionError",
    "Document",
    "DraftResponseReady",
    "Each",
    "Event",
    "EventRefused",
    "EventSent",
    "Failed",
    "Failure",
    "Final",
    "FinalResponseReady",
    "Finding",
    "Fold",
    "Group",
    "Hook",
    "HookActed",
    "Image",
    "InboxItem",
    "Input",
    "Joined",
    "LLMRequestFailed",
    "LLMRequestSent",
    "LLMResponseReceived",
    "Limits",
    "Log",
    "Machine",
    "MachineChanged",
    "Memo",
    "Memory",
    "MemoryRead",
    "MemoryStore",
    "MemoryWritten",
    "Message",
    "Model",
    "NotDone",
    "NotStorable",
    "Outcome",
    "PostgresStore",
    "Price",
    "Proceed",
    "Question",
    "Record",
    "Reject",
    "Reply",
    "Report",
    "Request",
    "Respond",
    "Retry",
    "Rows",
    "Run",
    "RunNotFound",
    "SQLiteStore",
    "Schema",
    "Spawn",
    "Spawned",
    "Started",
    "State",
    "StatewardError",
    "StoreError",
    "SubscriberFailed",
    "Subscription",
    "Timeout",
    "Tool",
    "ToolCall",
    "ToolCallFailed",
    "ToolCallPaused",
    "ToolCallRequested",
    "ToolCallResumed",
    "ToolCallSucceeded",
    "Transition",
    "Usage",
    "UserQueryReceived",
    "anywhere",
    "at_most_once",
    "fold",
    "followed_by",
    "heat_map",
    "hook",
    "model",
    "only_after",
    "only_if",
    "read_document",
    "records_frame",
    "recover",
    "runs_frame",
    "ssl_context",
    "state",
    "tool",
]

if TYPE_CHECKING:
    from stateward.engine.core.app import App, BadInput, Input
    from stateward.engine.core.proof.report import Finding, Report
    from stateward.engine.journal.inbox_items import InboxItem
    from stateward.engine.journal.postgres.store import PostgresStore
    from stateward.engine.models.files import read_document
    from stateward.engine.runtime.applying import Applied
    from stateward.engine.views.overview import heat_map, records_frame, runs_frame
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        {
            "App": "core.app",
            "Applied": "runtime.applying",
            "BadInput": "core.app",
            "Finding": "core.proof.report",
            "InboxItem": "journal.inbox_items",
            "Input": "core.app",
            "PostgresStore": "journal.postgres.store",
            "Report": "core.proof.report",
            "heat_map": "views.overview",
            "read_document": "models.files",
            "records_frame": "views.overview",
            "runs_frame": "views.overview",
        },
    )
