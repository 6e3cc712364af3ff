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
    """The mail."""


class Skipped(Event, internal=True):
    """The last event of a run whose mail needs no answer, or has had one."""

    reason: str
    """Why it was not answered, such as "auto-reply"."""


class Accepted(UserQueryReceived, internal=True):
    """The mail needs an answer. `content` is as much of it as the model reads."""

    nonce: str
    """Seeds the reply's Message-ID, by which the run tells its own file in the outbox from another run's."""


class Drafted(DraftResponseReady, internal=True):
    """A reply for the writer to look at. `note` is for the writer alone."""

    note: str = ""
    """A remark for the writer alone, such as that the calendar could not be read."""
    action: Action = "none"
    """What the model chose to do: "schedule_call", "search_knowledge_base" or "none"."""
    query: str = ""
    """The words for which the model asked to search the articles."""
    hits: tuple[Hit, ...] = ()
    """The articles that the reply lists. Each has a `title`, a `url` and a `file`."""
    call: datetime | None = None
    """The time that is offered for a call. Until one is chosen, it is the time that the client asked for."""
    invitation: str | None = None
    """The invitation to attach, as iCalendar text."""


class Edit(Event):
    """Send this text in place of the draft. `invitation=False` leaves out the draft's invitation."""

    content: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    """The whole text of the reply."""
    invitation: bool = True
    """Whether to attach the draft's invitation, if it has one."""


class ReplyWritten(FinalResponseReady, internal=True):
    """The reply is in the outbox. With no SMTP server, this is the run's last event."""

    file: str
    """The path of the reply's .eml file."""
    server: str | None
    """The SMTP server that is to send it, as "host:port", or None if there is none."""


class ReplySent(Event, internal=True):
    """The last event of a run whose reply an SMTP server has taken."""

    file: str
    """The path of the copy in the outbox."""
    server: str
    """The server, as "host:port"."""


class TryAgain(Event):
    """What kept the reply from being written or sent has been put right."""

    checked: bool = False
    """Whether the writer has made sure that the reply did not arrive. If the reply may have been sent, the event is
    refused without this."""


class MarkSent(Event):
    """The reply did arrive, or the writer has sent it by hand."""
