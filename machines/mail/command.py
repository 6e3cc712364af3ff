"""The inbox agent as the `stateward` command runs it."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from stateward import engine
from stateward.engine import App, BadInput, Failed, Input, Outcome, StatewardError
from stateward.machines.durations import seconds
from stateward.machines.mail import watching
from stateward.machines.mail.activities import CHECK_FIRST, may_have_gone
from stateward.machines.mail.deps import Desk
from stateward.machines.mail.events import Drafted, MailReceived, ReplySent, ReplyWritten, Skipped
from stateward.machines.mail.files import read_mail
from stateward.machines.mail.login import token_from
from stateward.machines.mail.machine import inbox


def app(
    *,
    model: str | None = None,
    base_url: str | None = None,
    max_tokens: int = 2000,
    writer: str | None = None,
    articles: Path | None = None,
    outbox: Path = Path("outbox"),
    calendar: str | None = None,
    hours: str = "9-17",
    timezone: str | None = None,
    smtp: str | None = None,
    smtp_token_command: str | None = None,
    watch: str | None = None,
    imap_token_command: str | None = None,
    every: float = 30.0,
) -> App:
    """Draft replies to a freelance writer's mail. Each INPUT is an .eml file, an mbox, a Maildir or a folder."""
    span = re.fullmatch(r"(\d\d?) ?- ?(\d\d?)", hours)
    if span is None:
        raise StatewardError(f"hours={hours!r} is not a range of whole hours. Write it like 9-17.")
    if base_url and not model:
        raise StatewardError("--base-url needs --model, such as --model openai:NAME.")
    if calendar and "://" in calendar:
        raise StatewardError("a calendar's URL is a secret, and settings are stored. Set STATEWARD_CALENDAR.")
    every = seconds(every, "every")
    imap_token = token_from(imap_token_command) if imap_token_command else None
    if watch:
        watching.source_at(watch, imap_token)  # refuses a password in the URL before the setting is stored
    desk = Desk(
        model=engine.model(model, base_url=base_url) if model else None,
        max_tokens=max_tokens,
        writer=writer,
        articles=articles,
        outbox=outbox,
        calendar=calendar or os.environ.get("STATEWARD_CALENDAR"),
        hours=(int(span[1]), int(span[2])),
        timezone=timezone,
        smtp=smtp,
        smtp_token=token_from(smtp_token_command) if smtp_token_command else None,
    )
    feed = partial(watching.watch, place=watch, every=every, token=imap_token) if watch else None
    return App(inbox(), deps=desk, read=_read, feed=feed, describe=_describe)


def _read(path: str) -> Iterator[Input | BadInput]:
    for mail in read_mail(path):
        if isinstance(mail, BadInput):
            yield mail
        else:
            yield Input(MailReceived(mail=mail), id=mail.identity, label=mail.subject or str(mail.sender))


def _describe(outcome: Outcome) -> Iterator[str]:
    event = outcome.event
    if isinstance(event, Drafted):
        mail = MailReceived(**outcome.records[0].data).mail
        yield f"To: {', '.join(map(str, mail.answer_to))}"
        yield f"In reply to: {mail.subject}"
        yield from ("", *event.content.splitlines(), "")
        if event.note:
            yield event.note
    elif isinstance(event, ReplySent):
        yield f"Sent through {event.server}. The copy is {event.file}"
    elif isinstance(event, ReplyWritten):
        yield f"The reply is {event.file}"
    elif isinstance(event, Skipped):
        yield f"Not answered: {event.reason}."
    elif isinstance(event, Failed):
        yield f"{event.state} failed: {event.message}"
        if may_have_gone(event):
            yield CHECK_FIRST
