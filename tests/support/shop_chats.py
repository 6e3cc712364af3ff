"""A shop's assistant with a morning's chats behind it, for the console. Its model is a few rules."""

import json
import re
from datetime import UTC, datetime, timedelta

import anyio

from stateward.engine import (
    Agent,
    Chunk,
    Failure,
    Message,
    Question,
    Reply,
    Retry,
    ToolCall,
    Usage,
    UserQueryReceived,
    tool,
)
from stateward.engine.testing import VirtualClock
from stateward.machines import assistant

QUERIES = (
    "Where is order A-{n}?",
    "Order A-{n} arrived cracked. Can I have my {price} back?",
    "Do you ship to Norway?",
    "Has order A-{n} left the warehouse yet?",
    "The filter in order A-{n} was the wrong size, so I would like 18 back.",
    "Please move the delivery of order A-{n}.",
    "Where is order X-{n}?",
)


class Shop:
    """The model and the tools. While `is_down` the model fails, and while `is_slow` it stops in mid-answer."""

    name = "shop:rules"

    def __init__(self):
        self.is_down = self.is_slow = False
        self.pause = 0
        self.paid = []

    def agent(self, **options):
        @tool(repeatable=True, dependency="orders")
        async def find_order(order: str) -> str:
            """Look an order up."""
            await anyio.sleep(self.pause / 4)
            if order.startswith("X"):
                raise Failure("permanent", f"404, there is no order {order}", code="404")
            return f"Order {order} left the warehouse on Monday."

        @tool(approval=lambda args: args.amount > 100, dependency="payments")
        async def refund(order: str, amount: float) -> str:
            """Pay an order back."""
            await anyio.sleep(self.pause / 2)
            self.paid.append((order, amount))
            return f"Refunded {amount:.2f}."

        def choose_day(order: str) -> Question[str]:
            """Ask when to deliver."""
            return Question(text=f"Which day suits for {order}?", choices=["Thursday", "Friday"])

        machine = assistant(
            self,
            tools=[find_order, refund, choose_day],
            dependency="model",
            retry=Retry(attempts=2, wait=0.001),
            approval_timeout=timedelta(hours=4),
        )
        return Agent(machine, **options)

    async def complete(self, request, on_chunk=None):
        await anyio.sleep(self.pause)
        if self.is_down:
            raise Failure("transient", "503, the model is overloaded", code="503")
        tokens = 900 + 140 * len(request.messages) + 3 * len(request.messages[-1].content)
        usage = Usage(input_tokens=tokens, output_tokens=60, cost=tokens * 3e-6 + 9e-4)
        said = self._decide(request.messages)
        if isinstance(said, ToolCall):
            return Reply(message=Message(role="assistant", tool_calls=(said,)), usage=usage)
        for number, word in enumerate(re.findall(r"\s*\S+", said) if on_chunk else ()):
            on_chunk(Chunk(text=word))
            while number == 1 and self.is_slow:
                await anyio.sleep(0.02)
        return Reply(message=Message(role="assistant", content=said), usage=usage)

    def _decide(self, messages):
        start = max(n for n, message in enumerate(messages) if message.role == "user")
        query, results = messages[start].content, [m for m in messages[start:] if m.role == "tool"]
        if not (order := re.search(r"[AX]-\d+", query)):
            return "Yes, we ship all over Europe, in three to five days."
        steps = [("find_order", {})]
        if amount := re.search(r"(\d+) back", query):
            steps.append(("refund", {"amount": int(amount[1])}))
        elif "move" in query:
            steps.append(("choose_day", {}))
        if results and (results[-1].is_error or len(results) == len(steps)):
            return f"Here is what I found. {results[-1].content}"
        name, arguments = steps[len(results)]
        return ToolCall(
            id=f"c{len(messages)}", name=name, arguments=json.dumps({"order": order[0], **arguments})
        )


def ask(agent, id, text, actor="user-1", **metadata):
    return agent.send(id, UserQueryReceived(content=text), actor=actor, metadata=metadata, start=True)


def morning(store, chats=60, outage=range(42, 46)):
    """Fill a store with chats, three minutes apart and ending now. The model is down for those in `outage`."""
    shop = Shop()
    shop.pause = 1.2
    start = datetime.now(UTC) - timedelta(minutes=3 * chats + 1)
    with VirtualClock(start=start) as clock, shop.agent(store=store) as agent:
        for n in range(chats):
            shop.is_down = n in outage
            text = QUERIES[n % len(QUERIES)].format(n=1000 + n, price=120 + 43 * (n % 9))
            ask(agent, f"chat-{100 + n}", text, f"user-{n * 7 % 23}", plan="free" if n % 3 else "pro")
            clock.advance(180 * (n + 1) - clock.elapsed)
