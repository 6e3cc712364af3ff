"""The inbox machine's `deps`: the writer's settings, articles, calendar and outbox."""

import threading
from datetime import datetime
from http.client import HTTPException
from itertools import groupby, islice
from pathlib import Path
from urllib.error import HTTPError
from zoneinfo import ZoneInfo

from stateward import engine
from stateward.engine import Failure, Model, StatewardError
from stateward.engine.correction import Notifier, notifier
from stateward.machines.mail import calendar
from stateward.machines.mail.articles import Articles
from stateward.machines.mail.login import Token
from stateward.machines.mail.message import Mail, Person, parse_addresses
from stateward.machines.mail.outbox import Outbox, write_once
from stateward.machines.mail.servers import Server

_NOBODY = Person(address="writer@example.invalid")


class Desk:
    """The `deps` of `inbox`: the writer's model, articles, calendar, outbox and mail server.

    Making one opens no file and no connection.

    Args:
        model: The model that drafts replies, or its name. Without one, each draft is a plain acknowledgement.
        max_tokens: The limit on each of the model's answers, reasoning included.
        writer: Who replies are from, as "Name <address>". By default it is the mail's first recipient.
        articles: A folder of the writer's articles to search, as Markdown, text, reStructuredText or HTML.
        outbox: The folder to which replies and invitations are written.
        calendar: An .ics file of the writer's busy times, or its URL.
        hours: The hours between which calls may be booked, Monday to Friday.
        timezone: The zone of those hours, such as "Europe/Berlin". By default it is this computer's.
        smtp: The server that sends replies: `smtps://USER@HOST`, or `smtp://USER@HOST` for STARTTLS. Put the
            password in `STATEWARD_SMTP_PASSWORD`. Without a server, replies are only written to `outbox`.
        smtp_token: An OAuth access token to use in place of the password, or a plain function that is asked for one
            at each login. The default is `STATEWARD_SMTP_TOKEN`.
        notify: Who is told of a run that is stuck. The default is the address in `STATEWARD_NOTIFY`, or else the
            log.

    Raises:
        StatewardError: If `writer`, `hours`, `timezone` or `smtp` is not valid, or `smtp` is given without
            `writer`.
    """

    def __init__(
        self,
        *,
        model: str | Model | None = None,
        max_tokens: int = 2000,
        writer: str | None = None,
        articles: str | Path | None = None,
        outbox: str | Path = "outbox",
        calendar: str | Path | None = None,
        hours: tuple[int, int] = (9, 17),
        timezone: str | None = None,
        smtp: str | None = None,
        smtp_token: Token | None = None,
        notify: Notifier | None = None,
    ) -> None:
        writers = parse_addresses(writer or "")
        if writer is not None and len(writers) != 1:
            raise StatewardError(f'writer={writer!r} is not one address. Write "Name <name@example.com>".')
        if smtp and writer is None:
            raise StatewardError('smtp needs writer, the address to send from: "Name <name@example.com>".')
        if not 0 <= hours[0] < hours[1] <= 24:
            raise StatewardError(f"hours must run forwards within one day, such as 9 to 17, not {hours}.")
        try:
            self._zone = ZoneInfo(timezone) if timezone else None
        except (KeyError, ValueError, OSError):
            raise StatewardError(f"timezone={timezone!r} is unknown. Write it like Europe/Berlin.") from None
        self._model = None if model is None else engine.model(model)
        self._notify = notify or notifier()
        self._max_tokens = max_tokens
        self._outbox = Outbox(Path(outbox).expanduser().absolute())
        self._smtp = Server.at(smtp, "smtp", smtp_token) if smtp else None
        self._writer = writers[0] if writers else None
        self._articles = None if articles is None else Articles(Path(articles).expanduser().absolute())
        self._calendar = str(calendar) if calendar else None
        self._hours = hours
        self._booking = threading.Lock()

    def _writer_of(self, mail: Mail) -> Person:
        return self._writer or next(iter(mail.to), _NOBODY)

    def _is_own(self, mail: Mail) -> bool:
        addresses = {person.address.lower() for person in mail.answer_to}
        return self._writer is not None and addresses == {self._writer.address.lower()}

    def _book(self, mail: Mail, now: datetime, wish: datetime | None) -> tuple[datetime, bytes]:
        """Write the invitation for the first free time. While it is in the outbox, that time is taken."""
        busy = self._calendar_times(now)
        with self._booking:
            self._release(mail)
            for file in self._outbox.invitations():
                busy += calendar.invitation_times(file.read_bytes())
            slots = calendar.working_slots(now, self._hours, wish)
            start = next((slot for slot in slots if calendar.is_free(slot, busy)), None)
            if start is None:
                raise Failure("permanent", f"the calendar is full for {calendar.HORIZON.days} days")
            invitation = calendar.invitation(mail, self._writer_of(mail), start, now)
            write_once(self._outbox.invitation(mail), invitation)
        return start, invitation

    def _release(self, mail: Mail) -> None:
        """Free the time reserved for this mail, unless a reply has already promised it."""
        if self._outbox.invitation(mail).exists() and not self._outbox.reply(mail).exists():
            self._outbox.invitation(mail).unlink(missing_ok=True)

    def _suggestions(self, now: datetime, wish: datetime | None) -> list[datetime]:
        """Three working times on different days, with no look at the calendar."""
        days = groupby(calendar.working_slots(now, self._hours, wish), datetime.date)
        return [next(slots) for _, slots in islice(days, 3)]

    def _calendar_times(self, now: datetime) -> list[calendar.Span]:
        if self._calendar is None:
            return []
        # A calendar's URL is its password, so no message repeats it or an error that might.
        try:
            return calendar.busy_times(_fetch(self._calendar), now)
        except HTTPError as error:
            error.close()
            is_transient = error.code in (408, 429) or error.code >= 500
            raise Failure("transient" if is_transient else "permanent", f"it answered {error.code}") from None
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise Failure("permanent", f"{self._calendar}: {error.strerror}") from None
        except (OSError, HTTPException):
            raise Failure("transient", "it could not be reached") from None
        except (ValueError, KeyError, TypeError):
            raise Failure("permanent", "it is not valid iCalendar (.ics) data") from None


def _fetch(source: str) -> bytes:
    if not source.startswith(("http://", "https://", "webcal://")):
        return Path(source).expanduser().read_bytes()
    from urllib.request import urlopen  # httpx would log the URL

    with urlopen(source.replace("webcal://", "https://", 1), timeout=20) as response:
        return bytes(response.read())
