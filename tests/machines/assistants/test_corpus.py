"""Recorded conversations between a real model, its tools and a simulated customer."""

import json
from functools import partial
from inspect import Parameter, Signature

import anyio
from pydantic import JsonValue

from stateward.engine import Agent, Failure, Hook, MemoryStore, Message, ToolCall, UserQueryReceived, tool
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant
from stateward.machines.assistants import transcript
from tests.support.corpus import each_file_of


class Recording:
    """A model and tools that play their parts of a file."""

    def __init__(self, file):
        data = json.loads(file.read_text(encoding="utf-8"))
        self.system, self.messages = data["system"], [as_message(message) for message in data["messages"]]
        self.queries = [UserQueryReceived(content=m.content) for m in self.messages if m.role == "user"]
        self.asked = [call for message in self.messages for call in message.tool_calls]
        self.calls = [(call.name, given(json.loads(call.arguments))) for call in self.asked]
        self.results = [message.content for message in self.messages if message.role == "tool"]
        self.model = ScriptedModel(
            *([m.content, *m.tool_calls] for m in self.messages if m.role == "assistant")
        )
        self.made = []
        self.tools = [self.tool(name) for name in dict(self.calls)]

    def tool(self, name):
        async def recorded(**arguments):
            result = self.results[len(self.made)]
            self.made.append((name, given(arguments)))
            if result.startswith("Error: "):
                raise Failure("permanent", result.removeprefix("Error: "))
            return result

        keys = dict.fromkeys(
            key for call in self.asked if call.name == name for key in json.loads(call.arguments)
        )
        parameters = [
            Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=JsonValue) for key in keys
        ]
        recorded.__signature__ = Signature(parameters, return_annotation=str)
        return tool(name=name)(recorded)

    def machine(self):
        # A recorded model may really go round in circles, and the recording has to be played to its end.
        return assistant(self.model, tools=self.tools, system=self.system, repeats=len(self.messages))

    def check(self, outcome):
        assert self.made == self.calls
        assert transcript(outcome) == self.messages
        prompts = [
            self.messages[:n] for n, message in enumerate(self.messages) if message.role == "assistant"
        ]
        opening = Message(role="system", content=self.system)
        assert [list(request.messages) for request in self.model.requests] == [[opening, *p] for p in prompts]
        assert list(outcome.prompts.values()) == self.model.requests
        assert (outcome.state, outcome.event.content) == ("answered", self.messages[-1].content)


def given(arguments):
    """A tool has a parameter for each key that any of its calls has, and those left out are None."""
    return {key: value for key, value in arguments.items() if value is not None}


def as_message(data):
    calls = tuple(ToolCall(id=call["id"], **call["function"]) for call in data.get("tool_calls") or ())
    content = data["content"] or ""
    failed = data["role"] == "tool" and content.startswith("Error: ")
    return Message(
        role=data["role"],
        content=content,
        tool_calls=calls,
        call_id=data.get("tool_call_id"),
        is_error=failed,
    )


class CrashAtEveryStep(Hook):
    """Stops the agent once in each state, when its call is journalled and its result is not yet routed."""

    points = ("state",)

    def __init__(self):
        self.crashed = set()

    async def after(self, call, result):
        if call.key not in self.crashed:
            self.crashed.add(call.key)
            self.scope.cancel()
            await anyio.sleep_forever()


@each_file_of("conversations")
def test_conversations_are_replayed_exactly(path):
    recording = Recording(path)
    with Agent(recording.machine()) as agent:
        for query in recording.queries:
            outcome = agent.send("chat", query, start=True)
        recording.check(outcome)


@each_file_of("conversations")
def test_conversations_are_replayed_exactly_with_a_restart_at_every_step(path):
    recording, crash = Recording(path), CrashAtEveryStep()
    machine, store = recording.machine(), MemoryStore()

    async def one_life(work):
        async with Agent(machine, store=store, hooks=[crash]) as agent:
            with anyio.CancelScope() as crash.scope:
                return await work(agent)

    async def converse():
        for query in recording.queries:
            outcome = await one_life(partial(Agent.asend, id="chat", event=query, start=True))
            while outcome is None:
                outcome = await one_life(partial(Agent.aresume, id="chat"))

    anyio.run(converse, backend="trio")
    with Agent(machine, store=store) as agent:
        recording.check(agent.get("chat"))
    assert len(crash.crashed) == len(recording.messages) - len(recording.queries)
