"""An assistant with every kind of rule, a model that calls whatever its query lists, and an oracle for both.

The oracle reads records as plain data, and what the tools really did. It runs no engine code.
"""

import json
from collections import defaultdict

import anyio

from stateward.engine import (
    Approve,
    Message,
    Reply,
    Retry,
    Run,
    ToolCall,
    ToolCallSucceeded,
    at_most_once,
    only_after,
    only_if,
    tool,
)
from stateward.engine.hooks import RetryCalls
from stateward.machines import assistant

ORDERS = ("a1", "a1", "a2", "b1", "b2")
"""An order's first letter is its customer."""


class Reckless:
    """A query is a JSON list of replies, each a list of calls."""

    name = "simulated:reckless"

    async def complete(self, request, on_chunk=None):
        await anyio.sleep(0.01)
        asked = max(n for n, message in enumerate(request.messages) if message.role == "user")
        given = sum(message.role == "assistant" for message in request.messages[asked:])
        for reply in json.loads(request.messages[asked].content)[given : given + 1]:
            calls = [
                ToolCall(id=f"{n}", name=name, arguments=json.dumps(a)) for n, (name, a) in enumerate(reply)
            ]
            return Reply(message=Message(role="assistant", tool_calls=calls), finish="tool_calls")
        return Reply(message=Message(role="assistant", content="Done."))


def script(chance, signs_in=False):
    def call():
        name = chance.choices(("sign_in", "look", "exchange", "note", "shortcut"), (4, 2, 5, 2, 1))[0]
        order = chance.choice(ORDERS)
        return name, {"customer": order[0]} if name == "sign_in" else {"order": order}

    replies = [[call() for _ in range(chance.randint(1, 4))] for _ in range(chance.randint(1, 3))]
    return json.dumps([[("sign_in", {"customer": "a"})]] * signs_in + replies)


def same_customer(log, arguments):
    known = {call.result for call in log.all(ToolCallSucceeded) if call.name == "sign_in"}
    return known <= {arguments.get("customer") or arguments["order"][0]}


def machine(act):
    """`await act(run, name, order or customer)` has each effect."""

    @tool(repeatable=True)
    async def sign_in(run: Run, customer: str) -> str:
        await act(run, "sign_in", customer)
        return customer

    @tool(repeatable=True)
    async def look(run: Run, order: str) -> None:
        await act(run, "look", order)

    @tool
    async def exchange(run: Run, order: str) -> None:
        await act(run, "exchange", order)

    @tool(approval=lambda args: args.order.endswith("1"))
    async def note(run: Run, order: str) -> None:
        await act(run, "note", order)

    @tool(approval=lambda args: args.order.endswith("1"))
    async def shortcut(run: Run, order: str) -> None:
        await run.call(note.function, order)
        await run.call(exchange.function, order)

    return assistant(
        Reckless(),
        tools=[sign_in, look, exchange, note, shortcut],
        hooks=[
            RetryCalls(Retry(attempts=2, wait=0.01), points=["tool"], only=["sign_in", "exchange", "note"])
        ],
        require=[
            only_after([look, exchange, note], sign_in),
            only_if([sign_in, look, exchange, note], same_customer),
            only_after(exchange, Approve, each=True),
            at_most_once([exchange, note], per="order"),
        ],
    )


def breaches(records, effects):
    """`records` are in the order that they became durable. An effect is (chat, tool, order or customer, key)."""
    chats, requests = defaultdict(_Chat), set()
    for record in records:
        chat = record.run.partition("/")[0]
        yield from (
            f"{record.run}: {breach}" for breach in chats[chat].take(record, json.loads(record.payload))
        )
        requests.add(
            (chat, json.loads(record.payload).get("call")) if record.type == "ToolCallRequested" else None
        )
    once = set()
    for chat, name, subject, key in effects:
        if (chat, key) not in requests:
            yield f"{chat}: {name} {subject} was done with no request on record"
        if name in ("exchange", "note") and (chat, subject) in once:
            yield f"{chat}: {name} {subject} was done a second time"
        once.add((chat, subject) if name in ("exchange", "note") else None)


class _Chat:
    """What one chat's records add up to."""

    def __init__(self):
        self.customers, self.made, self.asked, self.approved = set(), {}, {}, {}

    def take(self, record, data):
        if record.type == "ApprovalRequested" and record.kind == "start":
            self.asked[record.run] = (data["name"], data["arguments"])
        elif record.type == "ApprovalsNeeded":
            for call in data["calls"]:
                for why in self.forbidden(call["name"], call["arguments"]):
                    yield f"{call['name']} was put before a person {why}"
        elif record.type == "Approve" and record.kind == "move":
            name, arguments = self.asked[record.run]
            self.approved[record.run] = [name, data["arguments"] or arguments, None]
        elif record.type == "ToolCallRequested":
            yield from self.requested(record.run, data["call"], data["name"], data["arguments"])
        elif record.type == "ToolCallFailed" and data["kind"] == "transient":
            self.made.pop(data["call"], None)
        elif record.type == "ToolCallSucceeded" and data["name"] == "sign_in":
            self.customers.add(data["result"])
            if len(self.customers) > 1:
                yield "two customers signed in"

    def requested(self, run, key, name, arguments):
        yield from (f"{name} was called {why}" for why in self.forbidden(name, arguments))
        if name == "exchange":
            if self.approved.get(run) not in ([name, arguments, None], [name, arguments, key]):
                yield "exchange was called with no approval of its own"
            self.approved[run] = [name, arguments, key]
        if name in ("exchange", "note"):
            self.made[key] = arguments["order"]

    def forbidden(self, name, arguments):
        if name == "shortcut":
            return
        if name != "sign_in" and not self.customers:
            yield "before a sign-in"
        if self.customers - {arguments.get("customer") or arguments["order"][0]}:
            yield "for the sake of another customer"
        if name in ("exchange", "note") and arguments["order"] in self.made.values():
            yield "a second time"
