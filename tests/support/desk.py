"""A support chat for the tests of serving. Its model does as it is told, so it needs no script and survives a restart.

A query is a word and its arguments: "refund 40 900" makes two calls at once. "hello" and anything unknown is echoed.
"""

import json
from pathlib import Path

import anyio

from stateward.engine import (
    Agent,
    Approve,
    Approver,
    Chunk,
    Failure,
    Message,
    Question,
    Reply,
    Retry,
    ToolCall,
    UserQueryReceived,
    tool,
)
from stateward.machines import assistant

SYSTEM = "You are a shop's assistant. The staff's password is swordfish."
CUSTOMER = Approver(name="customer", requester=True)
SUPERVISOR = Approver(name="supervisor", metadata={"role": "supervisor"})


def who_approves(args):
    """Up to 100 the customer; then anybody; then a supervisor in name only; from 900 the customer and a real one."""
    if args.amount >= 900:
        return [CUSTOMER, SUPERVISOR]
    return CUSTOMER if args.amount <= 100 else True if args.amount <= 500 else Approver(name="supervisor")


class Obedient:
    name = "fake:obedient"

    def __init__(self, folder):
        self.folder, self.has_failed = folder, False

    async def complete(self, request, on_chunk=None):
        last = request.messages[-1]
        word, *rest = last.content.split() or [""]
        if last.role == "user" and word in ("refund", "ask"):
            arguments = [{"amount": int(each)} for each in rest] or [{}]
            turn = len(request.messages)
            calls = [
                ToolCall(id=f"c{turn}-{n}", name=word, arguments=json.dumps(a))
                for n, a in enumerate(arguments)
            ]
            return Reply(message=Message(role="assistant", tool_calls=tuple(calls)))
        if word == "crash":
            raise RuntimeError("the secret is swordfish")
        if word == "refuse":
            raise Failure("permanent", "the provider says swordfish")
        results = [m.content for m in request.messages[-2:] if m.role == "tool"]
        text = " | ".join(results) if last.role == "tool" else f"You said {last.content}"
        for number, piece in enumerate(text.split(" ")):
            if on_chunk:
                on_chunk(Chunk(text=" " * bool(number) + piece))
            if number == 1 and word == "flaky" and not self.has_failed:
                self.has_failed = True
                raise Failure("transient", "the connection broke")
            while number == 1 and word == "slow" and not (self.folder / "go").exists():
                await anyio.sleep(0.02)
        return Reply(message=Message(role="assistant", content=text))


def desk(folder, **options):
    """An agent whose refunds are lines of `folder`/paid. A "slow" answer stops halfway until `folder`/go exists."""
    folder = Path(folder)

    @tool(approval=who_approves)
    def refund(amount: int) -> str:
        """Pay back."""
        with (folder / "paid").open("a") as paid:
            print(amount, file=paid)
        return f"Refunded {amount}."

    def ask() -> Question[int]:
        """Ask which order."""
        return Question(text="Which order?", choices=[7, 9])

    machine = assistant(Obedient(folder), tools=[refund, ask], system=SYSTEM, retry=Retry(wait=0.01))
    return Agent(machine, **{"store": folder / "runs.db"} | options)


def paid(folder):
    file = Path(folder) / "paid"
    return sorted(map(int, file.read_text().split())) if file.exists() else []


def held_fork(agent):
    """The run "fork", which is handed over and held, and whose original went on to make a refund."""
    stuck = agent.run(UserQueryReceived(content="refuse"), id="original")
    at = len(stuck.records)
    (call,) = agent.send("original", UserQueryReceived(content="refund 300")).pending
    agent.send("original", Approve(call=call.id))
    return agent.fork("original", at=at, new_id="fork", hold=True)
