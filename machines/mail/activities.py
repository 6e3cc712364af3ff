"""What the machine does in each working state."""

import re
import secrets
from datetime import UTC, datetime
from pathlib import Path

from stateward.engine import Approve, Event, Failed, Failure, Log, Run, state
from stateward.engine.correction import page
from stateward.machines.mail import drafting, reply, servers
from stateward.machines.mail.calendar import format_slot
from stateward.machines.mail.deps import Desk
from stateward.machines.mail.events import (
    Accepted,
    Drafted,
    Edit,
    MailReceived,
    ReplySent,
    ReplyWritten,
    Skipped,
)
from stateward.machines.mail.message import Mail
from stateward.machines.mail.outbox import write_once
from stateward.machines.mail.text import tidy

CHECK_FIRST = (
    "The reply may have gone, so a plain TryAgain is refused. "
    """If you have made sure that it did not, send TryAgain '{"checked": true}'."""
)


@state(repeatable=True)
def triage(run: Run[Desk], received: MailReceived) -> Accepted | Skipped:
    """Is a person waiting for an answer?"""
    desk, mail = run.deps, received.mail
    if mail.automatic:
        return Skipped(reason=mail.automatic)
    if desk._is_own(mail):
        return Skipped(reason="it is your own")
    if desk._outbox.reply(mail).exists():
        return _answered_before(run)
    return Accepted(content=drafting.excerpt(mail), nonce=secrets.token_hex())


@state(repeatable=True, dependency="model")
async def draft(run: Run[Desk], query: Accepted) -> Drafted:
    """The model writes a reply and chooses an action."""
    desk, mail = run.deps, _mail(run)
    if desk._model is None:
        raise Failure("unavailable", "no model is set", code="no_model")
    writer = desk._writer_of(mail)
    answer = await run.ask(
        desk._model,
        drafting.prompt(query.content, writer, _now(run)),
        max_tokens=desk._max_tokens,
        output=drafting.Answer,
        check=lambda answer: drafting.reject_invented_addresses(answer, mail, writer),
    )
    wish = answer.when if answer.action == "schedule_call" else None
    return Drafted(content=tidy(answer.reply), action=answer.action, query=answer.query, call=wish)


@state(repeatable=True)
def search_knowledge_base(run: Run[Desk], drafted: Drafted) -> Drafted:
    """Add the writer's articles on the topic."""
    return _with_articles(run, drafted)


@state(repeatable=True)
def schedule_call(run: Run[Desk], drafted: Drafted) -> Drafted:
    """Invite the client to the first free time."""
    start, invitation = run.deps._book(_mail(run), _now(run), drafted.call)
    text = f"{drafted.content}\n\nI have attached an invitation for {format_slot(start)}."
    return Drafted(content=text, action=drafted.action, call=start, invitation=invitation.decode())


@state(repeatable=True)
def propose_times(run: Run[Desk], failure: Failed) -> Drafted:
    """Without the calendar: offer times in the text."""
    drafted = run.log.all(Drafted)[0]  # the model's own words, with no earlier offer in them
    times = run.deps._suggestions(_now(run), drafted.call)
    offer = "".join(f"\n- {format_slot(start)}" for start in times)
    return Drafted(
        content=f"{drafted.content}\n\nWould one of these times suit you?{offer}",
        note=f"The calendar failed: {failure.message}. These times are not checked against it.",
        action=drafted.action,
        call=times[0],
    )


@state(repeatable=True)
def acknowledge(run: Run[Desk], failure: Failed) -> Drafted:
    """Without a model: a plain acknowledgement, with the search hits."""
    plain = Drafted(
        content="Thank you for your message. I will answer it properly as soon as I can.",
        note=f"This is a plain acknowledgement, not a model's draft: {failure.message.rstrip('.')}.",
    )
    return _with_articles(run, plain)


@state(repeatable=True)
def write_reply(run: Run[Desk], decision: Approve | Edit) -> ReplyWritten | Skipped:
    """Put the reply in the outbox, unless another run has."""
    desk, mail, drafted = run.deps, _mail(run), run.log.last(Drafted, None)
    invitation = drafted.invitation if drafted and not call_has_passed(run.log) else None
    if isinstance(decision, Edit):
        text, invitation = decision.content, invitation if decision.invitation else None
    else:
        text = run.log.last(Drafted).content
    if invitation is None:
        desk._release(mail)
    writer, file = desk._writer_of(mail), desk._outbox.reply(mail)
    own_id = reply.message_id_from(run.log.last(Accepted).nonce + run.id, writer)
    written = write_once(file, reply.compose(mail, writer, text, own_id, _now(run), invitation))
    if not written and own_id.encode() not in file.read_bytes():
        return _answered_before(run)
    return ReplyWritten(content=text, file=str(file), server=str(desk._smtp) if desk._smtp else None)


@state
def send_reply(run: Run[Desk], written: ReplyWritten) -> ReplySent:
    """Hand the reply to the SMTP server."""
    desk, mail = run.deps, _mail(run)
    if desk._smtp is None:
        raise Failure("permanent", f"the reply is for {written.server}, and smtp is no longer set")
    recipients = [reply.envelope_address(person) for person in mail.answer_to]
    sender = reply.envelope_address(desk._writer_of(mail))
    servers.send(desk._smtp, sender, recipients, Path(written.file).read_bytes())
    return ReplySent(file=written.file, server=str(desk._smtp))


async def tell_the_writer(run: Run[Desk], failure: Failed) -> None:
    if may_have_gone(failure):
        failure = failure.model_copy(update={"message": f"{failure.message.rstrip('.')}. {CHECK_FIRST}"})
    await page(run.deps._notify)(run, failure)


def free_the_time(run: Run[Desk], cause: Event) -> None:
    run.deps._release(_mail(run))


def may_have_gone(failure: Failed) -> bool:
    return failure.state == send_reply.name and failure.kind not in ("transient", "permanent", "unavailable")


def call_has_passed(log: Log) -> bool:
    drafted = log.last(Drafted, None)
    return drafted is not None and drafted.call is not None and drafted.call.timestamp() <= log.now


def _mail(run: Run[Desk]) -> Mail:
    return run.log.last(MailReceived).mail


def _now(run: Run[Desk]) -> datetime:
    """The run's time, in the writer's time zone."""
    from dateutil.tz import tzlocal

    return datetime.fromtimestamp(run.log.now, UTC).astimezone(run.deps._zone or tzlocal())


def _topic(run: Run[Desk]) -> str:
    """The mail's words, without the writer's name, which is in every greeting and every byline."""
    mail = _mail(run)
    name = run.deps._writer_of(mail).name.lower().split()
    words = re.findall(r"\w+", f"{mail.subject} {mail.body}".lower())
    return " ".join(word for word in words if word not in name)


def _answered_before(run: Run[Desk]) -> Skipped:
    return Skipped(reason=f"its reply is already in {run.deps._outbox.reply(_mail(run))}")


def _with_articles(run: Run[Desk], drafted: Drafted) -> Drafted:
    articles = run.deps._articles
    hits = articles and articles.search(drafted.query or _topic(run))
    if not hits:
        why = "No article matched." if articles else "No folder of articles is set."
        return drafted.model_copy(update={"note": f"{drafted.note} {why}".strip()})
    listed = "".join(f"\n- {hit.title} {hit.url}".rstrip() for hit in hits)
    text = f"{drafted.content}\n\nThese articles of mine may be of interest:{listed}"
    return drafted.model_copy(update={"content": text, "hits": hits})
