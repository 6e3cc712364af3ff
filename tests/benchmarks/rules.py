"""What rules on tools cost: `python -m tests.benchmarks.rules [--quick]`.

Each turn of one long chat makes a call for a new order. Figures are CPU time, and ratios of chats that take turns
in one process. The rules' cost is the difference between a chat that has them and the same chat without.
"""

import asyncio
import gc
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
TIMED = scaled(60, 10)
"""Turns from each of those on. The figures are means, so they include snapshots and the replay after one."""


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


def is_small(log, arguments):
    return len(arguments["order"]) < 20


def reads_the_log(log, arguments):
    return any(call.name == "sign_in" for call in log.all(ToolCallSucceeded))


def machine(guard=None, *, approval=False):
    rules = (
        [only_after(refund, sign_in), only_if(refund, guard), at_most_once(refund, per="order")]
        if guard
        else []
    )
    rules += [only_after(refund, Approve, each=True)] if guard and approval else []
    return assistant(Fake(), tools=[sign_in, tool(refund, approval=approval)], require=rules)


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
            shutil.copy(folder / f"{title} {name}.db", folder / f"{title} {name} new.db")
            shutil.copy(folder / f"{title} {name}.db", folder / f"{title} {name} one.db")
        agents = {name: Agent(chat, store=folder / f"{title} {name} one.db") for name, chat in chats.items()}
        for agent in agents.values():
            await say(agent, "refund first")
        for text in (f"refund timed-{number}" for number in range(TIMED)):
            for name, chat in chats.items():
                new = await timed(from_a_new_agent(chat, folder / f"{title} {name} new.db", text))
                for how, seconds in (
                    ("one agent", await timed(say(agents[name], text))),
                    ("a new agent", new),
                ):
                    took.setdefault((name, how, turn), []).append(seconds * 1_000)
        for agent in agents.values():
            assert not any("refused" in record.payload for record in (await agent.aget("chat")).records)
            await agent.aclose()
    for how in ("one agent", "a new agent"):
        base = [statistics.mean(took["no rule", how, turn]) for turn in (EARLY, LATE)]
        print(
            f"{title}, {how}: with no rule, {base[0]:.2f} ms at turn {EARLY} and {base[1]:.2f} ms at {LATE:,}"
        )
        for name in list(chats)[1:]:
            own = [statistics.mean(took[name, how, turn]) for turn in (EARLY, LATE)]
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
    gc.disable()  # or a full collection would fall to whichever chat was at work
    print("With no rule, a turn enters these functions of the rules:", await rule_code_run_with_no_rule())
    with tempfile.TemporaryDirectory() as folder:
        plain = {
            "no rule": machine(),
            "three rules": machine(is_small),
            "with a guard that reads all calls": machine(reads_the_log),
        }
        await compare("a call", plain, Path(folder))
        approved = {"no rule": machine(approval=True), "four rules": machine(is_small, approval=True)}
        await compare("an approved call", approved, Path(folder))


if __name__ == "__main__":
    asyncio.run(main())
