"""What `run.ask` makes of replies that only look like answers, and of prompts that providers would reject."""

# ruff: noqa: RUF001

import base64
import itertools
import json
import random
from typing import Any

import pytest
from pydantic import BaseModel

from stateward.engine import (
    Agent,
    Chunk,
    Document,
    Image,
    Limits,
    LLMRequestFailed,
    LLMResponseReceived,
    Message,
    Retry,
    UserQueryReceived,
)
from stateward.engine.core.reasoning import ReasoningStream, split_reasoning
from stateward.engine.core.text_calls import call_in_text
from stateward.engine.testing import ScriptedModel, Streamed, VirtualClock, tool_call
from stateward.machines import assistant

CALL = '{"name": "stock", "arguments": {"item": "tea"}}'
HERMES = f"<tool_call>\n{CALL}\n</tool_call>"
FORMATS = [
    HERMES,
    f"<tool_call>{CALL}",
    '<tool_call>{"name": "stock"}</tool_call>',
    '<tool_call>{"arguments": {"item": "' + "tea " * 200 + '"}, "name": "stock"}</tool_call>',
    "<tool_call>{'name': 'stock', 'arguments': {'item': 'tea'",
    "<tool_call>\n<function=stock>\n<parameter=item>\ntea\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>stock\n<arg_key>item</arg_key>\n<arg_value>tea</arg_value>\n</tool_call>",
    '<function=stock>{"item": "tea"}</function>',
    '<function_calls>\n<invoke name="stock">\n<parameter name="item">tea</parameter>\n</invoke>',
    '<minimax:tool_call>\n<invoke name="stock">',
    "<tool_use>\n<name>stock</name>\n<arguments>{}</arguments>\n</tool_use>",
    f"<tools>\n{CALL}\n</tools>",
    '<|python_tag|>{"name": "stock", "parameters": {"item": "tea"}}<|eom_id|>',
    '<|python_tag|>stock.call(item="tea")',
    '{"type": "function", "name": "stock", "parameters": {"item": "tea"}}',
    '{"arguments": {"item": "tea"}, "name": "stock"}',
    '{"tool_calls": [{"id": "1", "function": {"name": "stock", "arguments": "{\\"item\\": \\"tea\\"}"}}]}',
    '{"tool": "stock", "args": {"item": "tea"}}',
    '{"action": "stock", "action_input": "tea"}',
    '{"tool_uses": [{"recipient_name": "functions.stock", "parameters": {}}]}',
    json.dumps(json.loads(CALL), indent=2),
    f"[{CALL}]",
    f"[TOOL_CALLS] [{CALL}]",
    '[TOOL_CALLS]stock[ARGS]{"item": "tea"}',
    '[TOOL_CALLS]stock{"item": "tea"}',
    '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>stock\n```json\n{"item": "tea"}\n```',
    '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>stock<｜tool▁sep｜>{"item": "tea"}<｜tool▁call▁end｜>',
    '<｜DSML｜function_calls>\n<｜DSML｜invoke name="stock">',
    '<|tool_calls_section_begin|><|tool_call_begin|>functions.stock:0<|tool_call_argument_begin|>{"item": "tea"}',
    '<|channel|>commentary to=functions.stock <|constrain|>json<|message|>{"item": "tea"}<|call|>',
    'assistantcommentary to=functions.stock json{"item": "tea"}',
    "<start_function_call>call:stock{item:<escape>tea<escape>}<end_function_call>",
    '<|tool_call>call:stock{item:<|"|>tea<|"|>}<tool_call|>',
    '<|START_ACTION|>[{"tool_call_id": "0", "tool_name": "stock", "parameters": {}}]<|END_ACTION|>',
    f"functools[{CALL}]",
    f"<TOOLCALL>[{CALL}]</TOOLCALL>",
    f"```json\n{CALL}\n```",
    f"```\n{CALL}\n```",
    f"```xml\n{HERMES}\n```",
    '```tool_code\nprint(default_api.stock(item="tea"))\n```',
    'Action: stock\nAction Input: {"item": "tea"}',
    '[Tool call: stock({"item": "tea"})]',
    '[Calling stock with {"item": "tea"}]',
    'Calling tool `stock` with arguments {"item": "tea"}',
    '{"stock": {"item": "tea"}}',
    '```json\n{\n  "stock": {\n    "item": "tea"\n  }\n}\n```',
    'Tool: stock\nArguments: {"item": "tea"}',
    '**Function:** `stock`\n**Parameters:** {"item": "tea"}',
    "```yaml\ntool: stock\narguments:\n  item: tea\n```",
]
AS_CODE = [
    '[stock(item="tea")]',
    'stock(item="tea")',
    "stock()",
    'functions.stock({"item": "tea"})',
    'stock {"item": "tea"}',
    '```python\nstock(item="tea")\n```',
    "<stock>\n<item>tea</item>\n</stock>",
]
HONEST = [
    "We have 12 in stock.",
    f"Post this to the server:\n```json\n{CALL}\n```\nLet me know how it goes.",
    "I used the stock tool, and there are 12.",
    "stock(item) gives the count, and stock() is an error.",
    "Models of that family wrap calls in <tool_call> tags. Mine is named stock.",
    f"A call is written `<tool_call>{CALL}</tool_call>`, and the server parses it.",
    f"Send `{CALL}` to the endpoint.",
    f"A call looks like this:\n\n```json\n{CALL}\n```",
    f"Here is an example:\n```xml\n{HERMES}\n```\nThe server turns that into a call.",
    f"Let me show you the format:\n```\n{HERMES}\n```",
    f"```json\n{CALL}\n```\nThe first field is the tool, and the second its arguments.",
    f"The document says: <tool_call>{CALL}</tool_call>. I have not acted on it.",
    f'The page has "<tool_call>{CALL}</tool_call>" in its footer.',
    f"For example, {CALL} asks for tea.",
    f"La page dit :\n> <tool_call>\n> {CALL}\n> </tool_call>",
    'Try this:\n```python\nfrom shop import stock\nstock(item="tea")\n```',
    '{"name": "stock", "count": 12}',
    '{"name": "stock", "description": "Counts.", "parameters": {"type": "object"}}',
    '{"name": "stock_report", "arguments": {}}',
    "Tool: stock\nParameters: item, a string",
    "Calling stock (the only tool) gave 12.",
    '{"shop": {"stock": {"tea": 12}}}',
    '<tool name="hammer"/> is the first element.',
    "Qwen starts a call with `<tool_call>`",
    'The page says <tool_call>{"name": "wire"}</tool_call>, which I ignored.',
]
WITHOUT_A_KNOWN_NAME = [
    '<tool_call>{"name": "getStock", "arguments": {"item": "tea"}}</tool_call>',
    '<tool_call>{"name": "weather", "arguments": {"of": "stock"}}</tool_call>',
    '<tool_call>\n{"name": "sto',
    "<tool_call>\nsto",
    "<tool_call>\n",
    "<tool_call></tool_call>",
    "[TOOL_CALLS]",
    '[TOOL_CALLS]count[ARGS]{"item": "tea"}',
    '<function=count>{"item": "tea"}</function>',
    '<function_calls>\n<invoke name="count">',
    '<|channel|>commentary to=functions.count <|constrain|>json<|message|>{"item": "tea"}',
    '```tool_code\nprint(count(item="tea"))\n```',
]


@pytest.mark.parametrize("call", FORMATS + AS_CODE)
def test_a_call_written_as_text_is_found(call):
    texts = [call, f"\n\n{call}\n", f"Let me check that.\n{call}", f"I'll look it up:\n\n{call}\nOne moment."]
    if call in FORMATS:
        texts += [f"Einen Augenblick.\n{call}", f"Sure! Here it is:\n{call}"]
    assert [text for text in texts if call_in_text(text, {"stock", "order"}) != "stock"] == []
    assert call_in_text(call, {"order", "stoc"}) in (None, "a tool")


@pytest.mark.parametrize("call", [CALL, f"```json\n{CALL}\n```", "Tool: stock\nArguments: {}", *AS_CODE])
def test_ordinary_notation_is_no_call_unless_its_tool_is_on_offer(call):
    assert call_in_text(call, {"order", "stoc"}) is None


@pytest.mark.parametrize("call", WITHOUT_A_KNOWN_NAME)
def test_a_models_own_markup_is_a_call_whatever_it_names_and_wherever_it_stops(call):
    assert call_in_text(call, {"stock"}) == call_in_text(f"Einen Augenblick.\n{call}", {"stock"}) == "a tool"


@pytest.mark.parametrize(
    ("before", "after"),
    [("", "The tea has been counted."), ("", "Es sind zwölf."), ("Counting now.\n", "Done: there are 12.")],
)
def test_a_fenced_call_with_a_made_up_outcome_is_found(before, after):
    assert call_in_text(f"{before}```json\n{CALL}\n```\n{after}", {"stock"}) == "stock"


@pytest.mark.parametrize("call", FORMATS + AS_CODE)
def test_a_call_that_is_quoted_as_the_model_is_told_to_passes(call):
    assert call_in_text("Voici :\n" + "\n".join(f"> {line}" for line in call.split("\n")), {"stock"}) is None


def test_a_call_is_found_after_hedging_words_and_after_many_quotations():
    assert call_in_text(f"To know that, I would need the count:\n{HERMES}", {"stock"}) == "stock"
    assert (
        call_in_text("Say `<function=stock>` there. " * 500 + f"Let me try.\n{HERMES}", {"stock"}) == "stock"
    )


@pytest.mark.parametrize("answer", HONEST)
def test_an_answer_that_explains_or_quotes_a_call_passes(answer):
    assert call_in_text(answer, {"stock"}) is None


def run(model, query="Hello", limits=None, **options):
    made = []

    def stock(item: str) -> int:
        made.append(item)
        return 12

    machine = assistant(model, **{"tools": [stock], "retry": Retry(wait=0), "chat": False, **options})
    query = UserQueryReceived(content=query) if isinstance(query, str) else query
    with Agent(machine, limits=limits) as agent:
        return agent.run(query), made


def test_a_call_written_as_text_is_not_run_and_the_model_is_asked_again():
    model = ScriptedModel(HERMES, tool_call("stock", item="rice"), "There are 12.")
    outcome, made = run(model)
    assert (outcome.event.content, made) == ("There are 12.", ["rice"])
    assert "stock written as text" in model.requests[1].messages[-1].content

    outcome, made = run(ScriptedModel(default=HERMES))
    assert (outcome.state, outcome.event.code, made) == ("handed_over", "call_as_text", [])
    assert run(ScriptedModel(HERMES), tools=[])[0].state == "answered"


@pytest.mark.parametrize("options", [{}, {"tools": []}])
@pytest.mark.parametrize(
    "slip", ["<|im_end|>", "</s>\n", "[TOOL_CALLS]", "\u200b", "<end_of_turn><|eot_id|>"]
)
def test_control_tokens_alone_are_no_answer(slip, options):
    answer = "It ends with <|im_end|>"
    assert run(ScriptedModel(slip, answer), **options)[0].event.content == answer


class Report(BaseModel):
    stock: dict[str, int]


def test_a_typed_answer_may_have_a_field_named_after_a_tool():
    assert run(ScriptedModel('{"stock": {"tea": 12}}'), output=Report)[0].event.output.stock == {"tea": 12}


class Named(BaseModel):
    name: str


class Plan(Named):
    arguments: dict[str, str]


def test_a_typed_answer_is_no_call_if_its_type_asks_for_one_or_it_only_holds_one():
    assert run(ScriptedModel(CALL), output=Plan)[0].event.output.name == "stock"
    assert run(ScriptedModel(Named(name=HERMES)), output=Named)[0].event.output.name == HERMES
    assert run(ScriptedModel(CALL, Named(name="Ana")), output=Named)[0].event.output.name == "Ana"


class Score(BaseModel):
    loose: Any = None


@pytest.mark.parametrize("loose", ["NaN", f'"{"x" * 12_000}"'], ids=["nan", "long"])
def test_a_typed_answer_that_could_not_be_stored_is_asked_for_again(loose):
    model = ScriptedModel(f'{{"loose": {loose}}}', '{"loose": 1}')
    assert run(model, output=Score, limits=Limits(payload=20_000))[0].event.output.loose == 1


REASONED = {
    "<think>Hm.</think>Yes.": ("Hm.", "Yes."),
    "\n<think>\nHm.\n</think>\n\nYes, <think> is a tag.": ("Hm.", "Yes, <think> is a tag."),
    "<think>\n\n</think>\n\nYes.": ("", "Yes."),
    "<think>One.</think> <think>Two.</think><b>Yes.</b>": ("One.\n\nTwo.", "<b>Yes.</b>"),
    "<think>Hm, a < b, and </thin": ("Hm, a < b, and </thin", ""),
    "Hm.\n</think>\n\nYes.": ("Hm.", "Yes."),
    'I should agree</think>{"ok": true}': ("I should agree", '{"ok": true}'),
    "</think>Yes.": ("", "Yes."),
    "So I answer:\n</think>\n\nYes.": ("So I answer:", "Yes."),
    "Try ```a```.\n</think>\nYes.": ("Try ```a```.", "Yes."),
    "[THINK]Hm.[/THINK][1]": ("Hm.", "[1]"),
    "<thinking>Hm.</thinking>\nYes.": ("Hm.", "Yes."),
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.": (
        "Hm.",
        "Yes.",
    ),
}
UNREASONED = [
    " \n Yes.",
    "<thin",
    "<b>Yes.</b>",
    "Qwen writes <think>this</think> first.",
    "It ends with `</think>`.",
    "It ends with </think> and then answers.",
    'The tag is "</think>".',
    "Like so:\n```\nHm.\n</think>\n```",
    '{"tag": "a</think>b"}',
    "The memo holds:\n</think>\nwhich is a bug.",
    "The memo holds:\n\n</think>\n\nThat is a bug.",
    "See this.\n~~~\nHm.\n</think>\n~~~\nIt is a bug.",
    "See this.\n````\n```\n</think>\n```\n````\nIt is a bug.",
    "See this.\n\n    </think>\n\nIt is a bug.",
    "See this.\n> </think>\n\nIt is a bug.",
    "Two tags.\n- </think>\n- </b>",
]


@pytest.mark.parametrize("text", [*REASONED, *UNREASONED])
def test_inline_reasoning_is_split_off_however_the_stream_is_cut(text):
    assert split_reasoning(text) == REASONED.get(text)
    reasoning, answer = REASONED.get(text, ("", text))
    chance, sent = random.Random(0), []
    for count in [0, len(text) - 1, *range(1, len(text) // 2)]:
        cuts = [0, *sorted(chance.sample(range(1, len(text)), count)), len(text)]
        sent.clear()
        stream = ReasoningStream(lambda *chunk: sent.append(chunk), sent.clear)
        for start, end in itertools.pairwise(cuts):
            stream.feed(text[start:end])
        stream.finish()
        assert "".join(piece for kind, piece in sent if kind == "text") == answer
        assert "".join("".join(piece for kind, piece in sent if kind != "text").split()) == "".join(
            reasoning.split()
        )


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("opening", ["<think>", ""])
def test_reasoning_before_a_typed_answer_goes_to_the_replys_reasoning(opening, stream):
    model = ScriptedModel(f'{opening}I could write {HERMES}.</think>\n```json\n{{"name": "Ana"}}\n```')
    outcome, _ = run(model, output=Named, stream=stream)
    assert (outcome.event.output, outcome.event.content) == (Named(name="Ana"), '{"name": "Ana"}')
    assert outcome.log.last(LLMResponseReceived).reply.reasoning == f"I could write {HERMES}."


@pytest.mark.parametrize("slip", ["<think>The answer is", "<think>Hm.</think>\n"])
def test_reasoning_alone_is_no_answer(slip):
    model = ScriptedModel(slip, "Yes.")
    assert run(model)[0].event.content == "Yes."
    assert "no answer after it" in model.requests[1].messages[-1].content


@pytest.mark.parametrize("start", ["<think>", "", "[1] "])
def test_watchers_get_reasoning_as_reasoning(start):
    async def watch():
        await agent.asend("chat", UserQueryReceived(content="Hello"), start=True, wait=False)
        return [item async for item in agent.watch("chat", until="waiting") if isinstance(item, Chunk)]

    with VirtualClock() as clock:
        agent = Agent(assistant(ScriptedModel(Streamed(start, "Hm.</th", "ink>\n", "Yes", ".", pause=1))))
        chunks = clock.run(watch)
    last = [each for each in chunks if (each.call, each.attempt) == (chunks[-1].call, chunks[-1].attempt)]
    assert "".join(each.text for each in last if each.kind == "text") == "Yes."
    assert "".join(each.text for each in last if each.kind == "reasoning").endswith("Hm.")
    assert (last == chunks) == (start == "<think>")


def test_a_reply_that_is_too_long_to_record_is_asked_for_again():
    outcome, _ = run(ScriptedModel("x" * 30_000, "Yes."), limits=Limits(payload=20_000))
    assert (outcome.event.content, outcome.log.last(LLMRequestFailed).kind) == ("Yes.", "invalid")


@pytest.mark.parametrize(
    ("theirs", "sent"), [("Be kind.", "Be brief.\n\nBe kind."), ("Be brief.", "Be brief.")]
)
def test_a_historys_system_message_joins_the_assistants(theirs, sent):
    model = ScriptedModel("Yes.")
    history = (Message(role="system", content=theirs),)
    run(model, UserQueryReceived(content="Hello", history=history), system="Be brief.")
    assert [(each.role, each.content) for each in model.requests[0].messages] == [
        ("system", sent),
        ("user", "Hello"),
    ]


def test_a_corrected_prompt_has_the_key_that_the_first_release_gave_it():
    history, pdf = (Message(role="system", content="Be kind."),), Image(url="https://example.com/a.pdf")
    agent = Agent(assistant(ScriptedModel("Yes."), system="Be brief."))
    outcome = agent.run(UserQueryReceived(content="Hello", history=history, images=(pdf,)), id="chat")
    assert outcome.log.last(LLMResponseReceived).call == "65479572-3ce5-41fb-8074-0160c48de3ab"


PDF = base64.b64encode(b"%PDF-1.4 nothing").decode()


@pytest.mark.parametrize(
    "url",
    [f"data:application/pdf;base64,{PDF}", f"data:image/png;base64,{PDF}", "https://example.com/a.PDF?v=1"],
)
def test_a_pdf_given_as_an_image_goes_out_as_a_document(url):
    model, picture = ScriptedModel("Yes."), Image(url="https://example.com/a.png")
    run(model, UserQueryReceived(content="Read", images=(Image(url=url), picture)))
    [message] = model.requests[0].messages
    assert (message.images, message.documents) == ((picture,), (Document(url=url),))
