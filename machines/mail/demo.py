"""For `stateward demo`: the bundled sample mail, taken through `inbox` with no model."""

from collections.abc import Iterator
from pathlib import Path

from stateward.engine import Agent, Approve, Outcome
from stateward.machines.mail import Desk, Drafted, Mail, MailReceived, ReplyWritten, Skipped, inbox, read_mail

SAMPLES = Path(__file__).with_name("samples")


def demo(out: Path) -> Iterator[str | Outcome]:
    desk = Desk(articles=SAMPLES / "articles", outbox=out / "outbox")
    mails = [mail for mail in read_mail(SAMPLES / "mail") if isinstance(mail, Mail)]
    with Agent(inbox(), deps=desk, store=out / "runs.db") as agent:
        outcomes = [agent.run(MailReceived(mail=mail), id=mail.identity) for mail in mails]
        for mail, outcome in zip(mails, outcomes, strict=True):
            yield f'"{mail.subject}" from {mail.sender.name}: {_fate(outcome)}.'
        approved = agent.send(outcomes[0].id, Approve(), actor="demo")
        yield f"The demo approved the first: {_fate(approved)}."
        again = agent.run(MailReceived(mail=mails[0]), id="second-copy")
        yield f"The same mail came again, and its run ended in {again.state}."
        yield approved


def _fate(outcome: Outcome) -> str:
    event = outcome.event
    if isinstance(event, Drafted):
        citing = "".join(f' citing "{hit.title}"' for hit in event.hits[:1])
        kind = "with no model, a plain acknowledgement" if outcome.degraded else "a draft"
        return f"{kind}{citing} waits for approval"
    if isinstance(event, Skipped):
        return f"not answered ({event.reason})"
    if isinstance(event, ReplyWritten):
        return f"its threaded reply is {event.file}"
    return f"{outcome.status} in {outcome.state}"
