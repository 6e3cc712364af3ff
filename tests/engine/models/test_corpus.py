import json
import random

import pytest

from tests.engine.models.cases import ask, failure, serving
from tests.support.corpus import each_file_of


def in_pieces_of_up_to(size):
    def split(data):
        chance, start = random.Random(size), 0
        while start < len(data):
            yield data[start : (start := start + chance.randint(1, size))]

    return split


@pytest.mark.anyio
@each_file_of("replies")
async def test_replies_corpus_is_read_as_the_official_sdk_reads_it(path):
    case = json.loads(path.read_text(encoding="utf-8"))
    expected = case["expected"]
    name = case["protocol"].replace("openai-chat", "openai") + ":any"
    for split in (lambda data: [data], in_pieces_of_up_to(7), in_pieces_of_up_to(200)):
        model = serving(
            name, case["body"], status=case["status"], content_type=case["content_type"], split=split
        )
        if expected.get("error"):
            assert f"HTTP {expected['status']}" in (await failure(model, stream=case["stream"])).message
            continue
        reply = await ask(model, stream=case["stream"])
        calls = [{"name": c.name, "arguments": json.loads(c.arguments)} for c in reply.message.tool_calls]
        assert {
            "text": reply.text,
            "tool_calls": calls,
            "input_tokens": reply.usage.input_tokens,
            "output_tokens": reply.usage.output_tokens,
        } == expected
