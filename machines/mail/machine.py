"""The machine: a mail comes in, a reply is drafted, the writer decides, and the reply goes out once."""

from datetime import timedelta

from stateward.engine import Approve, Failed, Final, Log, Machine, Reject, Retry, State, recover
from stateward.machines.mail.activities import (
    acknowledge,
    call_has_passed,
    draft,
    free_the_time,
    may_have_gone,
    propose_times,
    schedule_call,
    search_knowledge_base,
    send_reply,
    tell_the_writer,
    triage,
    write_reply,
)
from stateward.machines.mail.events import (
    Accepted,
    Drafted,
    Edit,
    MarkSent,
    ReplySent,
    ReplyWritten,
    Skipped,
    TryAgain,
)

_WRITER_TIMEOUT = timedelta(days=7)
RETRY = Retry(attempts=3, wait=0.5)

review: State[Drafted] = State("review", doc="The writer approves, edits or rejects the draft.")
ask_writer: State[Failed] = State("ask_writer", doc="There is no usable draft: the writer writes one.")
check_delivery: State[Failed] = State("check_delivery", doc="The reply did not go, or may not have.")
answered, skipped, rejected = Final("answered"), Final("skipped"), Final("rejected")
unanswered = Final("unanswered", status="failed")
ask_writer.on_enter(tell_the_writer)
check_delivery.on_enter(tell_the_writer)
rejected.on_enter(free_the_time)
unanswered.on_enter(free_the_time)


def wants_search(log: Log, drafted: Drafted) -> bool:
    return drafted.action == "search_knowledge_base"


def wants_call(log: Log, drafted: Drafted) -> bool:
    return drafted.action == "schedule_call"


def still_invalid(log: Log, failure: Failed) -> bool:
    return failure.kind == "invalid" and not RETRY.allows(log, failure)


def time_has_passed(log: Log, approval: Approve) -> bool:
    return call_has_passed(log)


def as_drafted(log: Log, approval: Approve) -> bool:
    return not approval.arguments  # changes come as an Edit; ignoring these would send the wrong text


def by_smtp(log: Log, written: ReplyWritten) -> bool:
    return written.server is not None


def surely_unsent(log: Log, again: TryAgain) -> bool:
    return not may_have_gone(log.last(Failed))


def checked_is_true(log: Log, again: TryAgain) -> bool:
    return again.checked


def inbox() -> Machine:
    """Make a machine that answers a freelance writer's mail.

    Each mail is one run. Start it with `MailReceived`, and give the agent a `Desk` as `deps`. A model drafts a
    reply, and may search the writer's articles or book a call. The run then waits in "review" for `Approve`, `Edit`
    or `Reject`, for up to seven days. Nothing is sent until the writer has approved or edited the draft.

    Example:
        ::

            from pathlib import Path

            from stateward.engine import Agent, Approve
            from stateward.machines import inbox
            from stateward.machines.mail import Desk, Mail, MailReceived, Person

            mail = Mail(sender=Person(address="mara@example.com"), body="Have you written about bees?")
            desk = Desk(writer="Robin <robin@example.com>")  # with no model, it drafts an acknowledgement
            with Agent(inbox(), deps=desk) as agent:
                assert agent.run(MailReceived(mail=mail), id=mail.identity).state == "review"
                done = agent.send(mail.identity, Approve())
                assert Path(done.event.file).exists()
    """
    machine = Machine(
        "inbox",
        triage.on(Accepted).to(draft),
        triage.on(Skipped).to(skipped),
        triage.on(Failed).to(unanswered),
        draft.on(Drafted).when(wants_search).to(search_knowledge_base),
        draft.on(Drafted).when(wants_call).to(schedule_call),
        draft.on(Drafted).to(review),
        draft.on(Failed).when(still_invalid).to(ask_writer),
        recover(draft, retry=RETRY, degraded=acknowledge, escalate=ask_writer),
        acknowledge.on(Drafted).to(review),
        search_knowledge_base.on(Drafted).to(review),
        recover(search_knowledge_base, escalate=ask_writer),
        schedule_call.on(Drafted).to(review),
        recover(schedule_call, retry=RETRY, degraded=propose_times, escalate=ask_writer),
        propose_times.on(Drafted).to(review),
        review.on(Approve).when(time_has_passed).to(schedule_call, again=True),
        review.on(Approve).when(as_drafted).to(write_reply),
        review.on(Edit).to(write_reply),
        review.on(Reject).to(rejected),
        review.after(_WRITER_TIMEOUT).to(unanswered),
        ask_writer.on(Edit).to(write_reply),
        ask_writer.on(Reject).to(rejected),
        ask_writer.after(_WRITER_TIMEOUT).to(unanswered),
        write_reply.on(ReplyWritten).when(by_smtp).to(send_reply),
        write_reply.on(ReplyWritten).to(answered),
        write_reply.on(Skipped).to(skipped),
        recover(write_reply, escalate=check_delivery),
        send_reply.on(ReplySent).to(answered),
        recover(send_reply, retry=Retry(attempts=3, wait=2), escalate=check_delivery),
        check_delivery.on(TryAgain).when(surely_unsent).to(write_reply, again=True),
        check_delivery.on(TryAgain).when(checked_is_true).to(write_reply, again=True),
        check_delivery.on(MarkSent).to(answered),
        check_delivery.on(Reject).to(rejected),
        check_delivery.after(_WRITER_TIMEOUT).to(unanswered),
        initial=triage,
    )
    on_files = (triage, search_knowledge_base, schedule_call, propose_times, acknowledge, write_reply)
    machine._assumed_in_evaluation = [each.name for each in (*on_files, send_reply, rejected, unanswered)]
    return machine
