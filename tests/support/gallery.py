"""The machines and runs that docs/gallery.md and docs/guides/diagrams.md draw."""

import contextlib
import functools
import io
import tempfile

from stateward import diagrams, machines
from stateward.engine import (
    Agent,
    Approve,
    Each,
    Event,
    Failed,
    Failure,
    Final,
    Joined,
    Machine,
    Retry,
    State,
    at_most_once,
    only_after,
    recover,
    state,
    tool,
)
from stateward.engine.correction import Verdict
from stateward.engine.testing import ScriptedModel
from stateward.machines import outage
from stateward.machines.assistants import Turn
from tests.test_docs import ROOT, samples


@functools.cache
def names_of(page):
    """What the samples of a page of the manual define."""
    names = {"__name__": "page"}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        exec(samples(ROOT / "docs" / page), names)
    return names


def from_manual(page, name):
    return next(v for v in names_of(page).values() if isinstance(v, Machine) and v.name == name)


def sign_in(email: str) -> str:
    """Sign the customer in."""


@tool(repeatable=True)
def get_order(order: str) -> str:
    """Look an order up."""


@tool(approval=True)
def refund(order: str) -> str:
    """Pay an order back."""


def assistant(**options):
    return machines.assistant(ScriptedModel(), **options)


def assistant_with_rules():
    rules = [
        only_after([get_order, refund], sign_in),
        only_after(refund, Approve),
        at_most_once(refund, per="order"),
    ]
    return assistant(tools=[sign_in, get_order, refund], require=rules)


def assistant_with_check():
    def cites_a_source(run, answer) -> Verdict: ...

    return assistant(tools=[get_order], check=cites_a_source)


class SignedIn(Event, internal=True): ...


class ToBilling(Event, internal=True): ...


def phases(*replies):
    def sign_in(email: str) -> SignedIn:
        """Sign the customer in."""

    def to_billing() -> ToBilling:
        """Pass the customer to billing."""

    model, closed, failed = ScriptedModel(*replies), Final("closed"), Final("failed", status="failed")
    anonymous = Turn(model, tools=[sign_in], name="anonymous")
    member = Turn(model, tools=[get_order, to_billing], name="member")
    billing = Turn(model, tools=[get_order, refund], name="billing")
    return Machine(
        "shop",
        anonymous.on(SignedIn).to(member),
        member.on(ToBilling).to(billing),
        [turn.chat_rows(closed=closed, failed=failed) for turn in (anonymous, member, billing)],
        initial=anonymous,
    )


class Done(Event): ...


class Resolved(Event): ...


def step(name):
    """A state that succeeds. If `deps` is its name, its first attempt fails."""

    @state(name=name, repeatable=name not in ("charge", "pay"))
    async def work(run, event) -> Done:
        if run.deps == name and run.attempt == 1:
            raise Failure("transient", "the service is down")
        return Done()

    return work


def seven_steps(charges=3):
    """`recover` on each of seven states, one with a fallback and one with a person to ask."""
    steps = list(map(step, ["validate", "price", "reserve", "charge", "pack", "ship", "notify"]))
    done, failed = Final("done"), Final("failed", status="failed")
    list_price, ask_finance = step("list_price"), State("ask_finance")
    usual = {"retry": Retry(wait=0.01), "escalate": failed}
    special = {
        "price": {"degraded": list_price},
        "charge": {"retry": Retry(attempts=charges, wait=0.01), "escalate": ask_finance},
    }
    return Machine(
        "fulfilment",
        [one.on(Done).to(after) for one, after in zip(steps, [*steps[1:], done], strict=True)],
        [recover(one, **usual | special.get(one.name, {})) for one in steps],
        list_price.on(Done).to(steps[2]),
        ask_finance.on(Resolved).to(steps[4]),
        ask_finance.after(86_400).to(failed),
        initial=steps[0],
    )


def side_by_side():
    def booking(name):
        search, hold = step("search"), step("hold")
        return Machine(name, search.on(Done).to(hold), hold.on(Done).to(Final("held")), initial=search)

    book = Each("book", [booking("flight"), booking("hotel"), booking("car")])
    plan, pay, failed = step("plan"), step("pay"), Final("failed", status="failed")
    return Machine(
        "trip",
        plan.on(Done).to(book),
        book.on(Joined).when(lambda log, joined: joined.ok, "all held").to(pay),
        book.on(Joined).to(failed),
        pay.on(Done).to(Final("booked")),
        pay.on(Failed).to(failed),
        initial=plan,
    )


def reminders():
    """Three timers on one state, written in another order than they are due."""
    waiting, remind = State("awaiting_payment"), step("remind")
    return Machine(
        "invoice",
        waiting.on(Resolved).to(Final("paid")),
        waiting.after(30 * 86_400).to(Final("written_off", status="failed")),
        waiting.after(7 * 86_400).at_most(2).to(remind),
        waiting.after(14 * 86_400).at_most(1).to(call := step("call_customer")),
        remind.on(Done).to(waiting),
        call.on(Done).to(waiting),
        initial=waiting,
    )


def picture(machine, **given):
    return functools.partial(diagrams.render, machine.to_graph(), **given)


def picture_of_run(outcome):
    return functools.partial(diagrams.render, outcome.to_graph(), trace=outcome.to_dict()["records"])


def seven_steps_run():
    with Agent(seven_steps(), deps="reserve") as agent:
        return picture_of_run(agent.run(Done(), id="order-17"))


def pattern(name):
    return picture(from_manual("examples/patterns.md", name))


# For each file in docs/images/, what makes its picture: a function of the format and the theme.
OWN = {
    "gallery/outage.svg": lambda: picture(outage.machine),
    "gallery/assistant.svg": lambda: picture(assistant(tools=[get_order, refund])),
    "gallery/rules.svg": lambda: picture(assistant_with_rules(), collapse=["approvals"]),
    "gallery/checked-assistant.svg": lambda: picture(assistant_with_check()),
    "gallery/phases.svg": lambda: picture(phases()),
    "gallery/inbox.svg": lambda: picture(machines.inbox()),
    "gallery/provisioner.svg": lambda: picture(machines.provisioner()),
    "gallery/publisher.svg": lambda: picture(machines.publisher()),
    "gallery/fleet.svg": lambda: picture(machines.fleet()),
    "gallery/parallel.svg": lambda: picture(side_by_side()),
    "gallery/timers.svg": lambda: picture(reminders()),
    "gallery/recovery.svg": lambda: picture(seven_steps()),
    "gallery/recovery-in-full.svg": lambda: picture(seven_steps(), fold_recovery=False),
    "gallery/recovery-run.svg": seven_steps_run,
    "gallery/recovery-diff.svg": lambda: (
        diagrams.diff(seven_steps().to_graph(), seven_steps(5).to_graph()).render
    ),
}
FROM_THE_MANUAL = {
    "gallery/corrective-rag.svg": lambda: pattern("corrective_rag"),
    "gallery/supervisor.svg": lambda: pattern("supervisor"),
    "gallery/recursion.svg": lambda: pattern("research"),
    "gallery/credit.svg": lambda: pattern("credit"),
    "gallery/long-job.svg": lambda: pattern("accountant"),
    "gallery/nightly.svg": lambda: pattern("nightly"),
    "gallery/refine.svg": lambda: picture(from_manual("guides/refining.md", "analyst")),
    "diagram-run.svg": lambda: picture_of_run(names_of("guides/diagrams.md")["outcome"]),
}
PICTURES = OWN | FROM_THE_MANUAL
