"""A chat in which each turn refunds a new order, for measuring what rules cost as it grows."""

import contextlib
import json
import sys
from pathlib import Path

from stateward import engine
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

QUESTIONS = {
    "does not read the log": lambda log: True,
    "asks for the last call": lambda log: log.last(ToolCallSucceeded).name != "",
    "counts the calls": lambda log: log.count(ToolCallSucceeded) > 0,
    "stops at the first hit": lambda log: any(call.name == "sign_in" for call in log.all(ToolCallSucceeded)),
}
"""What ordinary guards ask, by what the guard does."""


class Fake:
    name = "fake:model"

    async def complete(self, request, on_chunk=None):
        if (last := request.messages[-1]).role != "user":
            return Reply(message=Message(role="assistant", content="Refused." if last.is_error else "Done."))
        name, order = last.content.split()
        call = ToolCall(id=order, name=name, arguments=json.dumps({"order": order}))
        return Reply(message=Message(role="assistant", tool_calls=(call,)), finish="tool_calls")


async def sign_in(order: str) -> str:
    return "ann"


async def refund(order: str) -> str:
    return "paid"


def machine(question=None, *, approval=False):
    """With a question, it has one rule of each kind. All such machines have one table, so they can share a store."""

    def allows(log, arguments):
        return question(log)

    rules = [only_after(refund, sign_in), only_if(refund, allows), at_most_once(refund, per="order")]
    rules += [only_after(refund, Approve, each=True)] if approval else []
    tools = [sign_in, tool(refund, approval=approval)]
    return assistant(Fake(), tools=tools, require=rules if question else [])


async def say(agent, text):
    outcome = await agent.asend("chat", UserQueryReceived(content=text), start=True)
    for call in outcome.pending:
        outcome = await agent.asend("chat", Approve(call=call.id))
    assert (outcome.state, outcome.event.content) == ("answered", "Done.")


async def say_to_a_new_agent(chat, path, text):
    async with Agent(chat, store=path) as agent:
        await say(agent, text)


async def play(chat, path, turns):
    async with Agent(chat, store=path) as agent:
        for turn in turns:
            await say(agent, f"refund {turn}" if turn else "sign_in ann")


@contextlib.contextmanager
def functions_entered():
    """Gives a list of the code of each function of the engine that this thread enters or resumes in the block."""
    entered, folder = [], str(Path(engine.__file__).parent)

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(folder):
            entered.append(frame.f_code)

    sys.setprofile(note)
    try:
        yield entered
    finally:
        sys.setprofile(None)
