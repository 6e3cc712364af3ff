"""The program behind tests/fixtures/in-flight-*/, and what must happen when its stored runs carry on.

The stores hold the names of these events, states and functions, so none of them may be renamed or moved.
`tests.support.make_in_flight` made the stores.
"""

import hashlib
import json
from collections import Counter
from pathlib import Path

import anyio

from stateward.engine import (
    Approve,
    Archive,
    Each,
    Event,
    Failed,
    Final,
    Group,
    Joined,
    Machine,
    Retry,
    Run,
    State,
    UserQueryReceived,
    recover,
    state,
    tool,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import transcript

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("in-flight-*"))
CENTURIES = 1e10
LONG = "A text that is long enough to be kept outside a Temporal history, with é, ' and 😀. " * 14


class Order(Event, tag="InFlightOrder"):
    text: str = ""


class Done(Event, tag="InFlightDone"): ...


class Signed(Event, tag="InFlightSigned"): ...


class Remark(Event, tag="InFlightRemark"): ...


class Outside:
    """The outside world. `effects` has a [run, what, key] for each thing that was done to it."""

    def __init__(self, effects=()):
        self.effects = list(effects)

    async def do(self, run, what):
        self.effects.append([run.id, what, run.key])


@tool
async def reserve(run: Run[Outside]) -> str:
    await run.deps.do(run, "reserve")
    return "shelf 7"


@tool(repeatable=True)
async def label(run: Run[Outside], shelf: str) -> None:
    await run.deps.do(run, "label")


@tool
async def charge(run: Run[Outside], amount: int) -> None:
    await run.deps.do(run, "charge")


@state(repeatable=True)
async def pay(run: Run[Outside], order: Order) -> Done:
    await run.call(label, await run.call(reserve))
    await run.call(charge, 5)
    return Done()


async def was_charged(run: Run[Outside], failure: Failed) -> Done | None:
    return Done() if [run.id, "charge", failure.key] in run.deps.effects else None


@state
async def ship(run: Run[Outside], event: Done) -> Done:
    await run.deps.do(run, "ship")
    return Done()


@state(repeatable=True)
async def prepare(run: Run[Outside], order: Order) -> Done:
    await run.call(label, "form")
    return Done()


sign, person, done = State("sign"), State("person"), Final("done")
signature = Machine("signature", prepare.on(Done).to(sign), sign.on(Signed).to(done), initial=prepare)
collect = Each("collect", signature, over=lambda log, event: [Order(), Order()])
order = Group("order", pay, ship, collect, person)
orders = Machine(
    "orders",
    pay.on(Done).to(ship),
    recover(pay, retry=Retry(wait=0), verify=was_charged, escalate=person),
    ship.on(Done).to(collect),
    ship.on(Failed).to(person),
    collect.on(Joined).to(done),
    order.on(Remark).stay(),
    order.after(CENTURIES).to(done),
    initial=order,
)


@tool(approval=True)
async def refund(run: Run[Outside], amount: int) -> str:
    """Pay money back."""
    await run.deps.do(run, f"refund {amount}")
    return f"Refunded {amount}."


def reply(request):
    last = request.messages[-1]
    if last.role == "tool":
        return "It is refunded."
    return [
        tool_call(refund, amount=int(word)) for word in last.content.split() if word.isdigit()
    ] or "Hello."


def chats():
    model = ScriptedModel(default=reply)
    return assistant(model, tools=[refund], approval_timeout=CENTURIES, idle=CENTURIES)


_FIELDS = (
    "run", "seq", "time", "kind", "type", "data", "source", "target", "row", "origin", "cause", "actor", "key",
    "metadata", "fingerprint", "detail",
)  # fmt: skip


def digest(records):
    values = [[getattr(record, name) for name in _FIELDS] for record in records]
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def summary(store):
    """Each run of a store, oldest first, with a digest of its records."""
    with Archive(store) as archive:
        return [
            [run.id, run.parent, run.status, run.state, run.deadline, len(run.records), digest(run.records)]
            for run in archive.runs(children=True)[::-1]
        ]


def require_whole(store, kept):
    """The store must read as it did to the release, except that a parent with a child at work may be running."""
    at_work = {parent for _, parent, status, *_ in kept["runs"] if status == "running"}

    def comparable(runs):
        return [
            [id, parent, "running" if id in at_work and status == "waiting" else status, *rest]
            for id, parent, status, *rest in runs
        ]

    assert comparable(summary(store)) == comparable(kept["runs"])


async def at_rest(agent):
    """Wait while the agent serves, until none of its runs has work left."""
    with anyio.fail_after(60):
        while agent.runs(status="running", children=True):
            await anyio.sleep(0.02)


def carry_on(shop, chat, outside, kept):
    """Finish the stored runs with an agent for `orders` and one for `chats()`, and check all that they did."""
    before = kept["effects"]

    first, second = shop.get("waiting").children
    assert (
        shop.send(first.id, Signed(), key="first").status == "done"
    )  # the key is known, so it is no refusal
    shop.send("waiting", Remark(), key="remark")
    assert [record.key for record in shop.get("waiting").records].count("remark") == 1
    assert [child.id for child in shop.get("waiting").pending] == [second.id]
    assert shop.send("waiting", Signed()).status == "done"

    for id in ("cut-in-label", "cut-in-charge", "cut-in-child"):
        waiting = shop.resume(id).pending
        assert [child.state for child in waiting] == ["sign", "sign"], id
        for child in waiting:
            shop.send(child.id, Signed())
        assert shop.resume(id).status == "done", id
    assert "pay.verify" in shop.get("cut-in-charge").path
    unknown = shop.resume("cut-in-ship")
    assert (unknown.state, unknown.event.kind) == ("person", "unknown")

    (waiting,) = chat.send("chat", UserQueryReceived(content="Refund 20 and 500"), key="query").pending
    assert waiting.event.arguments == {"amount": 500}
    chat.send("chat", Approve(call=chat.get("chat").children[0].id), key="approval")
    assert chat.send("chat", Approve(call=waiting.id)).event.content == "It is refunded."
    assert [message.content for message in transcript(chat.get("chat"))] == [
        "Refund 20 and 500", "", "Refunded 20.", "Refunded 500.", "It is refunded."
    ]  # fmt: skip
    unknown = chat.resume("cut-in-refund")
    assert (unknown.state, unknown.event.kind) == ("handed_over", "unknown")

    # Only the repeatable calls that were cut off were made again, and they kept their keys.
    new = outside.effects[len(before) :]
    assert sorted(effect[:2] for effect in new if effect in before) == [
        [shop.get("cut-in-child").children[0].id, "label"],
        ["cut-in-label", "label"],
    ]
    keys = Counter((run, what) for run, what, _ in set(map(tuple, outside.effects)))
    assert set(keys.values()) == {1}
    assert sorted(effect[:2] for effect in new if effect[1] != "label") == [
        [waiting.id, "refund 500"],
        ["cut-in-charge", "ship"],
        ["cut-in-label", "charge"],
        ["cut-in-label", "ship"],
    ]

    stored = {run.id: run for agent in (shop, chat) for run in agent.runs(children=True)}
    for id, *_, length, kept_digest in kept["runs"]:
        assert digest(stored[id].records[:length]) == kept_digest, id
