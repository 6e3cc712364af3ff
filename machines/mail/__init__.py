"""The events and `deps` of `stateward.machines.inbox`, which answers a freelance writer's mail."""

from stateward.machines.mail.deps import Desk
from stateward.machines.mail.events import (
    Drafted,
    Edit,
    MailReceived,
    MarkSent,
    ReplySent,
    ReplyWritten,
    Skipped,
    TryAgain,
)
from stateward.machines.mail.files import read_mail
from stateward.machines.mail.message import Mail, Person
from stateward.machines.mail.watching import watch

__all__ = [
    "Desk",
    "Drafted",
    "Edit",
    "Mail",
    "MailReceived",
    "MarkSent",
    "Person",
    "ReplySent",
    "ReplyWritten",
    "Skipped",
    "TryAgain",
    "read_mail",
    "watch",
]
