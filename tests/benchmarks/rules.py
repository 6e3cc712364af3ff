"""What rules on tools cost: `python -m tests.benchmarks.rules [--quick]`.

Each turn of one long chat makes a call for a new order. Figures are CPU time, and ratios of chats that take turns
in one process. The rules' cost is the difference between a chat that has them and the same chat without.
"""

import asyncio
import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from stateward.engine import (
    Agent,
    Approve,
    Message,
    Reply,
    ToolCall,
    ToolCallSucceeded,
    UserQueryReceived,
    at_most_once,
    only_after,
    only_if,
    tool,
)
from stateward.machines import assistant
from tests.benchmarks import progress, scaled

EARLY, LATE = 10, scaled(1_000, 200)
TIMED = scaled(21, 5)
"""How many times each of those turns is played, each time on a copy of the store."""


class Fake:
    name = "fake:model"

    async def complete(self, request, on_chunk=None):
        if (last := request.messages[-1]).role != "user":
            return Reply(message=Message(role="assistant", content="Done."))
        name, order = last.content.split()
        call = ToolCall(id=order, name=name, arguments=json.dumps({"order": order}))
        return Reply(message=Message(role="assistant", tool_calls=(call,)), finish="tool_calls")


async def sign_in(order: str) -> str:
    return "ann"


async def refund(order: str) -> str:
    return "paid"


async def unused(order: str) -> str:
    return "never"


def is_small(log, arguments):
    return len(arguments["order"]) < 20


def reads_the_log(log, arguments):
    return any(call.name == "sign_in" for call in log.all(ToolCallSucceeded))


def machine(guard=None, *, on=refund, approval=False):
    rules = [only_after(on, sign_in), only_if(on, guard), at_most_once(on, per="order")] if guard else []
    rules += [only_after(on, Approve, each=True)] if guard and approval else []
    return assistant(Fake(), tools=[sign_in, tool(refund, approval=approval), unused], require=rules)


async def say(agent, text, id="chat"):
    outcome = await agent.asend(id, UserQueryReceived(content=text), start=True)
    for call in outcome.pending:
        outcome = await agent.asend(id, Approve(call=call.id))
    assert outcome.state == "answered"


async def timed(work):
    started = time.process_time()
    await work
    return time.process_time() - started


async def from_a_new_agent(chat, path, text):
    async with Agent(chat, store=path) as agent:
        await say(agent, text)


async def compare(title, chats, folder):
    """Prints each chat's time for an early and a late turn, on one agent and from a new one."""
    took = {}
    for turn in (EARLY, LATE):
        for name, chat in chats.items():
            progress(f"{title}, {name}, up to turn {turn}")
            async with Agent(chat, store=folder / f"{title} {name}.db") as agent:
                for number in range(0 if turn == EARLY else EARLY, turn):
                    await say(agent, f"refund {number}" if number else "sign_in ann")
        for number in range(TIMED):
            for name, chat in chats.items():
                path = shutil.copy(folder / f"{title} {name}.db", folder / "copy.db")
                new = await timed(from_a_new_agent(chat, path, "refund new"))
                async with Agent(chat, store=path) as agent:
                    await say(agent, "refund warm")
                    same = await timed(say(agent, f"refund timed-{number}"))
                    assert "denied" not in [
                        r.data.get("kind") for r in (await agent.aget("chat")).records[-9:]
                    ]
                for how, seconds in (("one agent", same), ("a new agent", new)):
                    took.setdefault((name, how, turn), []).append(seconds * 1_000)
    for how in ("one agent", "a new agent"):
        base = [statistics.median(took["no rule", how, turn]) for turn in (EARLY, LATE)]
        print(
            f"{title}, {how}: with no rule, {base[0]:.2f} ms at turn {EARLY} and {base[1]:.2f} ms at {LATE:,}"
        )
        for name in list(chats)[1:]:
            own = [statistics.median(took[name, how, turn]) for turn in (EARLY, LATE)]
            early, late = (f"{a - b:+.2f} ms ({a / b:.2f} times)" for a, b in zip(own, base, strict=True))
            print(f"    {name}: {early}, and {late}")


async def rule_code_run_with_no_rule():
    """The functions of the rules' own modules that a turn enters, if its machine has no rule."""
    entered = []

    def note(frame, event, _):
        if event == "call" and Path(frame.f_code.co_filename).parent.name == "rules":
            entered.append(frame.f_code.co_name)

    async with Agent(machine()) as agent:
        await say(agent, "sign_in ann")
        sys.setprofile(note)
        await say(agent, "refund 1")
        sys.setprofile(None)
    return entered


async def main():
    print("With no rule, a turn enters these functions of the rules:", await rule_code_run_with_no_rule())
    with tempfile.TemporaryDirectory() as folder:
        plain = {
            "no rule": machine(),
            "rules on another tool": machine(is_small, on=unused),
            "three rules": machine(is_small),
            "with a guard that reads all calls": machine(reads_the_log),
        }
        await compare("a call", plain, Path(folder))
        approved = {"no rule": machine(approval=True), "four rules": machine(is_small, approval=True)}
        await compare("an approved call", approved, Path(folder))


if __name__ == "__main__":
    asyncio.run(main())
