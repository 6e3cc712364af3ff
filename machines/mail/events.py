"""What happens to a mail on its way to being answered."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import StringConstraints

from stateward.engine import DraftResponseReady, Event, FinalResponseReady, UserQueryReceived
from stateward.machines.mail.articles import Hit
from stateward.machines.mail.message import Mail

Action = Literal["schedule_call", "search_knowledge_base", "none"]


class MailReceived(Event):
    """Starts a run. Give the run `mail.identity` as its id."""

    mail: Mail


class Skipped(Event, internal=True):
    """The last event of a run whose mail needs no answer, or has had one."""

    reason: str


class Accepted(UserQueryReceived, internal=True):
    """The mail needs an answer. `content` is as much of it as the model reads."""

    nonce: str
    """Seeds the reply's Message-ID, by which the run tells its own file in the outbox from another run's."""


class Drafted(DraftResponseReady, internal=True):
    """A reply for the writer to look at. `note` is for the writer alone."""

    note: str = ""
    action: Action = "none"
    query: str = ""
    hits: tuple[Hit, ...] = ()
    call: datetime | None = None
    """When the call is: at first the model's reading of the client's wish, then the time offered."""
    invitation: str | None = None


class Edit(Event):
    """Send this text in place of the draft. `invitation=False` leaves out the draft's invitation."""

    content: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    invitation: bool = True


class ReplyWritten(FinalResponseReady, internal=True):
    """The reply is in the outbox. With no SMTP server, this is the run's last event."""

    file: str
    server: str | None
    """The SMTP server that is to send it."""


class ReplySent(Event, internal=True):
    """The last event of a run whose reply an SMTP server has taken."""

    file: str
    server: str


class TryAgain(Event):
    """What kept the reply from being written or sent has been put right."""

    checked: bool = False
    """The writer has made sure that the reply did not arrive. A reply that may have gone needs this."""


class MarkSent(Event):
    """The reply did arrive, or the writer has sent it by hand."""
