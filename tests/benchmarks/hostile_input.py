"""Whether a turn's time is linear in what a model replies and a tool returns.

    python -m tests.benchmarks.hostile_input

Each input goes through a whole turn and the next, at two sizes. Eight times the input should take at most about
eight times the CPU time, and quadratic work takes 64. It exits with 1 if any takes over 20.
"""

import gc
import sys
import time
from datetime import date
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from stateward.engine import Agent, Chunk, Image, Message, Reply, Retry, ToolCall, UserQueryReceived, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.benchmarks import progress, scaled

SMALL, FACTOR, WORST = scaled(100_000, 20_000), 8, 20
"""`SMALL` is about the characters of the smaller input."""
PIECES = [
    *(" ", "\n", "`", "```", "` ", "<", "[", '{"a":', "9", "\0", "\ud83d", "\\ud83d", "> ", "a. "),
    *(
        "<think>",
        "</think>",
        "<think></think>",
        "<tool_call>",
        "[TOOL_CALLS]",
        "<function=",
        "Action: ",
        "to=",
    ),
    *(
        '{"name": "fetch", ',
        '{"arguments": 1, "name": "fetch"} for example ',
        "\nfetch(a=1)",
        "`<function=fetch>` ",
    ),
    *(
        "<|im_end|>",
        "<|",
        "~~~",
        "\nTool: fetch\n",
        '\n{"fetch": {',
        "\n[Tool call: fetch(",
        "`<tool_call>{` ",
    ),
]


class Found(BaseModel):
    found: Any


class Chunked:
    """Streams its first reply ten characters at a time."""

    name = "chunked:model"

    def __init__(self, text):
        self.texts = [text]

    async def complete(self, request, on_chunk=None):
        text = self.texts.pop() if self.texts else '{"found": 1}'
        for start in range(0, len(text), 10):
            on_chunk(Chunk(text=text[start : start + 10]))
        return Reply(message=Message(role="assistant", content=text))


def nested(size):
    value = []
    for _ in range(size // 2):
        value = [value]
    return value


def shared(size):
    return [list(range(10))] * (size // 20)


RESULTS = {
    "text with NULs and surrogates": lambda size: "a\0\udc00" * (size // 3),
    "rows with dates": lambda size: [{"day": date.min, "n": n} for n in range(size // 30)],
    "nesting": nested,
    "one list many times": shared,
    "an integer": lambda size: 1 << (3 * size),
    "a decimal": lambda size: Decimal("9" * size),
    "a set": lambda size: {*range(size // 12), *map(str, range(size // 12))},
    "keys that are equal as text": lambda size: {float("nan"): n for n in range(size // 12)},
    "images": lambda size: [Image(url=f"https://example.com/{n}") for n in range(size // 30)],
    "models in models": lambda size: Found(found=[Found(found=date.min)] * (size // 20)),
}


def calls(size, name="fetch", arguments='{{"what": {}}}'):
    return [ToolCall(id="a", name=name, arguments=arguments.format(n)) for n in range(size // 200)]


def cases():
    """Each with a function from a size to the model, the tool's result and the output type."""

    def scripted(step):
        return ScriptedModel(step, default='{"found": 1}')

    for piece in PIECES:
        for start, output in (("", None), ("fetch, say: ", None), ('{"found": ', Found)):
            yield (
                f"reply {start!a} + {piece!a} * n",
                lambda size, s=start, p=piece, o=output: (Chunked(s + p * (size // len(p)) + " fetch"), 1, o),
            )
    for piece in ("9", "[", '"\\ud83d', " ", "1,"):
        yield (
            f"arguments {piece!a} * n",
            lambda size, p=piece: (scripted(tool_call("fetch", f'{{"what": [{p * size}1]}}')), 1, None),
        )
    yield "many calls", lambda size: (scripted(calls(size)), 1, None)
    yield "many equal calls", lambda size: (scripted(calls(size, arguments='{{"what": 1}}')), 1, None)
    yield "many bad calls", lambda size: (scripted(calls(size, name="none")), 1, None)
    for name, make in RESULTS.items():
        yield (
            f"result: {name}",
            lambda size, make=make: (scripted(tool_call("fetch", what=1)), make(size), None),
        )


def seconds(model, result, output):
    @tool
    async def fetch(what: Any):
        return result

    with Agent(assistant(model, tools=[fetch], output=output, retry=Retry(wait=0))) as agent:
        gc.collect()
        began = time.process_time()
        for _ in range(2):
            outcome = agent.send("chat", UserQueryReceived(content="Go on"), start=True)
            assert outcome.state == "answered", outcome.event
        return time.process_time() - began


def main():
    gc.freeze()
    ratios = {}
    for name, make in cases():
        progress(name)
        for _ in range(3):  # a busy machine can only make it look worse
            small, large = (seconds(*make(size)) for size in (SMALL, FACTOR * SMALL))
            ratios[name] = min((large / small, large), ratios.get(name, (float("inf"), 0)))
            if ratios[name][0] < 1.5 * FACTOR:
                break
    for name in sorted(ratios, key=ratios.get, reverse=True)[:8]:
        print(f"{ratios[name][0]:5.1f} times as long ({ratios[name][1]:.2f} s): {name}")
    slow = sum(ratio > WORST for ratio, _ in ratios.values())
    print(f"{len(ratios)} inputs at {SMALL:,} and {FACTOR * SMALL:,} characters, {slow} slower than linear")
    return bool(slow)


if __name__ == "__main__":
    sys.exit(main())
