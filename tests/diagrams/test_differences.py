import pytest

from stateward.diagrams import exchanges
from stateward.engine import Agent, Approve, Failure, Final, Machine, UserQueryReceived, state, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.diagrams.readers import texts
from tests.support.kit import Answer, Ok, asking


def job(prompt="Hi", reply="Yes", name="look", item="a", found=1, more=False, **options):
    model = ScriptedModel(reply, name=options.pop("model", "m"))

    @tool(name=name)
    async def look(item: str):
        if isinstance(found, Exception):
            raise found
        return found

    @state
    async def work(run, event) -> Ok:
        await run.ask(model, prompt, **options)
        for _ in range(1 + more):
            await run.call(look, item)
        return Ok()

    with Agent(Machine("job", work.on(Ok).to(Final("done")), initial=work)) as agent:
        return agent.run()


@tool
async def lookup(order: str) -> str:
    """Find an order."""
    return order


@tool(approval=True)
async def refund(order: str) -> str:
    """Pay an order back."""
    return "paid"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"prompt": "Ho"}, 'prompt to m differs in message 1: {"role": "user", "content": "Hi"}, against {'),
        ({"system": "Be brief"}, 'prompt to m differs in its system prompt: null, against "Be brief"'),
        ({"tools": [lookup]}, "prompt to m differs in its tools: null, against ["),
        ({"temperature": 1}, 'prompt to m differs in its settings: null, against {"temperature": 1}'),
        ({"model": "n"}, 'prompt to m differs in its model: "m", against "n"'),
        ({"reply": "No", "item": "b"}, 'reply of m differs: "Yes", against "No"'),
        ({"name": "see"}, 'Another tool is called: "look", against "see"'),
        ({"item": "b"}, 'arguments of look differ: {"item": "a"}, against {"item": "b"}'),
        ({"found": True}, "result of look differs: 1, against true"),
        ({"found": Failure("permanent", "no")}, 'look differs: 1, against {"failed": "permanent", "message"'),
        ({"more": True}, 'Only one run calls look: nothing, against {"name": "look"'),
    ],
)
def test_the_first_difference_is_named(change, expected):
    assert expected in str(job().compare(job(**change)).difference)


def test_a_difference_is_data_and_is_drawn_and_printed_although_the_paths_are_the_same():
    first, second = job(reply="x" * 500 + "<one>"), job(reply="x" * 500 + "<two>")
    comparison = first.compare(second)
    assert comparison.summary == "The runs took the same path"
    assert comparison.difference.records == ((first.id, 3), (second.id, 3))
    assert (comparison.difference.kind, comparison.difference.second[-5:]) == ("answer", "<two>")
    for shown in (" ".join(texts(comparison.render())), repr(comparison)):
        assert all(part in shown for part in ("The reply of m differs", "x<one>", "x<two>"))


def test_a_reply_with_tool_calls_is_put_as_its_calls():
    def chat(reply):
        with Agent(assistant(ScriptedModel(reply, "Done."), tools=[lookup])) as agent:
            return agent.run(UserQueryReceived(content="Where is it?"))

    seven = chat(tool_call(lookup, order="7"))
    told = str(seven.compare(chat(tool_call(lookup, order="8"))).difference)
    assert told.endswith('differs: calls lookup({"order": "7"}), against calls lookup({"order": "8"})')
    assert str(seven.compare(chat("No.")).difference).endswith('lookup({"order": "7"}), against "No."')


def test_a_persons_answer_is_named_but_not_who_gave_it():
    agent = Agent(asking())
    a, b, c = (
        agent.send(id, Answer(text=text), start=True, actor=id) for id, text in zip("abc", "xxy", strict=True)
    )
    assert a.compare(b).difference is None
    assert a.compare(c).difference.second == {"type": "Answer", "data": {"text": "y"}}


def test_ids_times_and_the_order_of_parallel_calls_do_not_count():
    calls = [*(tool_call(lookup, order=order) for order in "123"), tool_call(refund, order="1")]
    agent = Agent(assistant(ScriptedModel(*[calls, "Done."] * 6), tools=[lookup, refund]))
    chats = []
    for _ in range(6):
        chat = agent.run(UserQueryReceived(content="Hi"))
        chats.append(agent.send(chat.id, Approve(call=chat.pending[0].id)))
    chats.append(agent.fork(chats[0].id))
    assert [chats[0].compare(other).difference for other in chats] == [None] * 7


def test_the_work_grows_in_step_with_the_length_of_a_chat(monkeypatch):
    agent, sizes, canonical = Agent(assistant(ScriptedModel(default="Yes."))), [], exchanges.canonical
    monkeypatch.setattr(exchanges, "canonical", lambda value: sizes.append(len(t := canonical(value))) or t)
    work = []
    for turns in (20, 20):
        for turn in range(turns):
            chat = agent.send("chat", UserQueryReceived(content=f"{len(work)} {turn:02}"), start=True)
        sizes.clear()
        assert chat.compare(chat).difference is None
        work.append(sum(sizes))
    assert work[0] < work[1] < 2.5 * work[0]
