"""For `stateward demo`: the bundled sample mail, taken through `inbox` with no model and with a failing one."""

from collections.abc import Iterator
from pathlib import Path

from stateward.engine import Agent, Approve, Failed, Outcome, model
from stateward.machines import inbox
from stateward.machines.mail import Desk, Drafted, Mail, MailReceived, ReplyWritten, Skipped, read_mail
from stateward.machines.practice import Received, Service

SAMPLES = Path(__file__).with_name("samples")
CHAT = "POST /chat/completions"


def demo(out: Path) -> Iterator[str | Outcome]:
    """A writer's mail is answered once, whether or not the model and the calendar work."""
    desk = Desk(articles=SAMPLES / "articles", outbox=out / "outbox")
    mails = [mail for mail in read_mail(SAMPLES / "mail") if isinstance(mail, Mail)]
    with Agent(inbox(), deps=desk, store=out / "runs.db") as agent:
        outcomes = [agent.run(MailReceived(mail=mail), id=mail.identity) for mail in mails]
        for mail, outcome in zip(mails, outcomes, strict=True):
            yield f'"{mail.subject}" from {mail.sender.name}: {_describe(outcome)}.'
        approved = agent.send(outcomes[0].id, Approve(), actor="demo")
        yield f"The demo approved the first: {_describe(approved)}."
        again = agent.run(MailReceived(mail=mails[0]), id="second-copy")
        yield f"The same mail came again, and its run ended in {again.state}."
        yield from _through_faults(mails[1], out)
        yield approved


def _through_faults(mail: Mail, out: Path) -> Iterator[str | Outcome]:
    answers = iter(['{"action": "dance"}', '{"action": "schedule_call", "reply": "Gladly. Let us talk."}'])

    def complete(request: Received) -> object:
        return {"choices": [{"message": {"content": next(answers)}, "finish_reason": "stop"}]}

    with Service({CHAT: complete}) as stand_in:
        stand_in.fail(CHAT, 503, times=1)
        practice = model("openai:practice", base_url=stand_in.url, api_key="")
        desk = Desk(model=practice, outbox=out / "other-outbox", calendar=out / "missing.ics")
        with Agent(inbox(), deps=desk, store=out / "runs.db") as agent:
            outcome = agent.run(MailReceived(mail=mail), id="inbox-faults")
    failures = ", ".join(f"{failure.state} {failure.kind}" for failure in outcome.log.all(Failed))
    yield (
        f"With a scripted stand-in for the model, and no calendar ({failures}): "
        f"it goes through {outcome.path[-2]} to {outcome.state}."
    )
    yield outcome


def _describe(outcome: Outcome) -> str:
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
