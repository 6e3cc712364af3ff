"""Whatever a model replies and whatever data a tool returns, a turn ends answered or handed over.

`python -m tests.machines.assistants.test_any_input 5000` tries more seeds.
"""

import json
import random
import sys
import uuid
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel

from stateward.engine import (
    Agent,
    Approve,
    Document,
    Failure,
    Image,
    Limits,
    MemoryStore,
    Message,
    Reply,
    Retry,
    ToolCall,
    UserQueryReceived,
    tool,
)
from stateward.engine.hooks import Redact
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant
from stateward.machines.assistants import transcript

PIECES = [
    *(
        "Yes.",
        " ",
        "\n",
        "\0",
        "\ud83d",
        "\udc00",
        "\\ud800",
        "é😀",
        '"',
        "\\",
        "```",
        "```json\n",
        "{",
        "[",
        "]",
        "}",
    ),
    *("<think>", "</think>", "<tool_call>", '{"name": "fetch", "arguments": {}}', "[TOOL_CALLS]fetch[ARGS]"),
    *('{"found": 1}', "NaN", "1e999", "9" * 50, "> "),
]
SCALARS = [
    *(
        None,
        True,
        0,
        -(2**70),
        10**5000,
        0.1,
        float("nan"),
        float("inf"),
        1j,
        b"\xff\0",
        Decimal("1E+999999"),
    ),
    *(Decimal("sNaN"), date.min, datetime.max, uuid.UUID(int=1), Image(url="https://example.com/\udc00.png")),
    *(Image(url="data:application/pdf;base64,?"), Document.from_bytes(b"Notes")),
]
FAILURES = [
    ("permanent", "http_400"),
    ("permanent", "context_overflow"),
    ("permanent", None),
    ("transient", "http_500"),
]


class Found(BaseModel):
    found: Any


def text(chance):
    pieces = chance.choices(PIECES, k=chance.randrange(6))
    return "".join(piece * chance.choice([1] * 12 + [300, 3_000]) for piece in pieces)


def depth(chance):
    return chance.choice([chance.randrange(170, 210), chance.randrange(190, 202), 260, 3_000])


def data(chance, level=0):
    kind = chance.randrange(8 if level < 3 else 2)
    if kind < 2:
        return chance.choice(SCALARS) if kind else text(chance)
    if kind == 2:
        value, wrap = data(chance, 3), chance.choice([lambda v: [v], lambda v: {"a": v}, lambda v: (v,)])
        for _ in range(depth(chance)):
            value = wrap(value)
        return value
    items = [data(chance, level + 1) for _ in range(chance.randrange(4))]
    keys = [key for key in (data(chance, 3) for _ in items) if not isinstance(key, Decimal)]
    return [items, tuple(items), set(keys), dict(zip(keys, items, strict=False)), Found(found=items)][
        kind - 3
    ]


def json_text(chance, key):
    levels = depth(chance)
    values = [
        "1",
        "NaN",
        "-Infinity",
        "1e999",
        "9" * 4_300,
        "9" * 5_000,
        '"\\ud800"',
        '"\\u0000"',
        text(chance),
    ]
    values += [json.dumps(text(chance)), "[" * levels + "]" * levels, '{"a":' * levels + "1" + "}" * levels]
    return text(chance) if chance.random() < 0.1 else f'{{"{key}": {chance.choice(values)}}}'


def reply(chance):
    if chance.random() < 0.1:
        kind, code = chance.choice(FAILURES)
        return Failure(kind, text(chance), code=code)
    calls = tuple(
        ToolCall(
            id=chance.choice(["a", "b", text(chance)]),
            name=chance.choice(["fetch", "fetch", "fetch", "pay", "pay", text(chance)]),
            arguments=chance.choice(['{"what": 1}', json_text(chance, "what")]),
        )
        for _ in range(chance.choice([0, 0, 1, 1, 3]))
    )
    content = chance.choice([text(chance), json_text(chance, "found")])
    finish = chance.choice(["stop"] * 8 + ["tool_calls", "length", "refusal", "pause"])
    return Reply(message=Message(role="assistant", content=content, tool_calls=calls), finish=finish)


def play(seed, store=None):
    chance = random.Random(seed)

    async def fetch(what: Any):
        return data(chance)

    @tool(approval=True)
    async def pay(what: Any) -> list[dict[str, Any]]:
        return data(chance)

    is_sane, output = False, chance.choice([None, None, Found])
    model = ScriptedModel(default=lambda _: '{"found": 1}' if is_sane else reply(chance))
    machine = assistant(model, tools=[fetch, pay], output=output, retry=Retry(wait=0), rounds=3)
    limits = Limits(payload=chance.choice([Limits.payload, 50_000]))
    with Agent(
        machine, store=store, limits=limits, hooks=[Redact()] if chance.random() < 0.2 else []
    ) as agent:
        for turn in range(3):
            is_sane = turn == 2
            outcome = agent.send(f"chat-{seed}", UserQueryReceived(content="Go on"), start=True)
            while outcome.pending:
                outcome = agent.send(outcome.id, Approve(call=outcome.pending[0].id))
            assert outcome.state in ("answered", "handed_over")[: 2 - is_sane], (seed, outcome.event)
            assert getattr(outcome.event, "kind", None) != "bug", (seed, outcome.event)
        messages = transcript(outcome)
    calls = [call.id for message in messages for call in message.tool_calls]
    assert [message.call_id for message in messages if message.role == "tool"] == calls


@pytest.mark.slow
def test_a_turn_ends_answered_or_handed_over_and_the_chat_takes_another_query(location):
    for seed in range(40) if isinstance(location, MemoryStore) else range(40, 44):
        play(seed, location)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        play(seed)
