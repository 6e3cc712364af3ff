"""The chat protocols, judged by their own clients against a real server."""

import time

import pytest

from stateward.engine import Agent, Approve, FinalResponseReady, Question, UserQueryReceived, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support import front_ends
from tests.support.desk import CUSTOMER, paid
from tests.support.front_ends import PNG, FrontEnd, asked, counter
from tests.support.transfers import BackToAssistant, transferring
from tests.support.web import ServerProcess, served_agent

pytestmark = [
    pytest.mark.chat_clients,
    pytest.mark.skipif(
        not front_ends.IS_INSTALLED,
        reason="needs Node.js, and STATEWARD_CHAT_CLIENTS to name a folder with the packages that .ci/run installs",
    ),
]

YES, NO = {"approved": True}, {"approved": False, "reason": "Too much."}
HANDED_OVER = "This could not be answered, and has been handed over to a person."
WAITING = "This is waiting for somebody else to approve it."
SERVER = """
    from stateward.engine.web import web_app
    from tests.support.front_ends import counter
    from tests.support.web import identify

    app = web_app(counter("."), identify=identify)
"""


@pytest.fixture(scope="module", params=["ag_ui", "ai_sdk-7", "ai_sdk-6"])
def front(request):
    with FrontEnd(request.param) as front:
        yield front


@pytest.fixture
def agent(tmp_path):
    return counter(tmp_path)


@pytest.fixture
def url(front, agent, tmp_path):
    with served_agent(agent) as url:
        front.visit(url)
        yield url
        (tmp_path / "go").touch()


def only(*names):
    return pytest.mark.parametrize("front", names, indirect=True)


def endings(page):
    return [(call["input"], call["ending"]) for call in page.calls]


def reloaded(front, url):
    front.visit(url)
    return front.load()


def start_slowly(front, folder, text):
    """Returns when the model has written the start of its answer. Version 6 is not shown that."""
    shown = "" if front.name == "ai_sdk-6" else "Wrong start" if text == "stutter" else "You said"
    front.say(text=text, until=shown)
    while not ((folder / "asked").exists() and text in (folder / "asked").read_text()):
        time.sleep(0.01)


def test_queries_are_answered_and_a_reloaded_page_has_them(front, url, tmp_path):
    assert front.load().messages == []
    front.say(text="hello")
    page = front.say(text="<b>é 😀\n\ndata: x", image=PNG)
    assert (page.text, page.status, page.error) == (
        "You said hello|You said <b>é 😀\n\ndata: x",
        "answered",
        None,
    )
    assert asked(tmp_path) == [["hello", 0], ["<b>é 😀\n\ndata: x", 1]]

    again = reloaded(front, url)
    assert (again.text, again.said) == (page.text, page.said)
    assert [message["id"] for message in again.messages] == [message["id"] for message in page.messages]
    assert PNG in str(again.messages)


def test_a_retry_takes_its_text_back(front, url, tmp_path):
    start_slowly(front, tmp_path, "stutter")
    (tmp_path / "go").touch()
    page = front.wait()
    assert (page.text, page.status, page.error) == ("You said stutter", "answered", None)
    assert ("Wrong start" in page.seen) == (front.name != "ai_sdk-6")
    assert len(asked(tmp_path)) == 2


def test_two_approvals_at_once(front, url, tmp_path):
    page = front.say(text="refund 40 50")
    assert [wait["call"] for wait in page.waits] == [call["id"] for call in page.calls] == ["c1-0", "c1-1"]
    assert paid(tmp_path) == []
    page = front.answer(answers=[YES, YES])
    assert endings(page) == [({"amount": 40}, "ok"), ({"amount": 50}, "ok")]
    assert (page.text, page.waits, page.status, page.error) == (
        "Refunded 40. | Refunded 50.",
        [],
        "answered",
        None,
    )
    assert paid(tmp_path) == [40, 50]
    assert reloaded(front, url).calls == page.calls


def test_a_rejection(front, url, tmp_path):
    front.say(text="refund 40 50")
    page = front.answer(answers=[NO, YES])
    assert endings(page) == [({"amount": 40}, "rejected"), ({"amount": 50}, "ok")]
    assert "Too much." in page.text
    assert (paid(tmp_path), page.error) == ([50], None)
    assert reloaded(front, url).calls == page.calls


def test_a_question_takes_an_answer_that_fits(front, url):
    (wait,) = front.say(text="ask").waits
    assert wait == {"call": "c1-0", "text": "Which order?", "schema": {"type": "integer", "enum": [7, 9]}}
    assert reloaded(front, url).waits == [wait]
    assert "does not fit" in front.answer(answers=[{"answer": 8}]).error
    page = front.answer(answers=[{"answer": 9}])
    assert "9" in page.text
    assert (page.waits, page.status, page.error) == ([], "answered", None)


def test_a_question_can_be_declined(front, url):
    front.say(text="ask")
    page = front.answer(answers=[{"decline": True}])
    assert (endings(page), page.waits, page.error) == ([({}, "rejected")], [], None)


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_reconnecting_in_mid_answer_gives_the_text_so_far(front, url, tmp_path, is_reloaded):
    front.say(text="hello")
    start_slowly(front, tmp_path, "slow one")
    front.disconnect()
    so_far = "You said hello" + ("" if front.name == "ai_sdk-6" else "|You said")
    if is_reloaded:
        front.visit(url)
    assert (front.load if is_reloaded else front.reconnect)(until=so_far).text == so_far
    (tmp_path / "go").touch()
    page = front.wait()
    assert (page.text, page.said, page.error) == (
        "You said hello|You said slow one",
        ["hello", "slow one"],
        None,
    )
    assert len(asked(tmp_path)) == 2


def test_an_answer_that_was_finished_while_the_client_was_away_is_whole(front, url, agent, tmp_path):
    start_slowly(front, tmp_path, "slow one")
    front.disconnect()
    (tmp_path / "go").touch()
    agent.resume("chat")
    assert front.reconnect().text == "You said slow one"


def test_a_hand_over_is_an_error_and_the_chat_goes_on(front, url):
    front.say(text="refund 13")
    page = front.answer(answers=[YES])
    assert HANDED_OVER in page.error
    assert (page.text, page.waits) == (HANDED_OVER, [])
    assert "swordfish" not in str(page)
    page = front.say(text="hello")
    assert (page.text, page.error) == (f"{HANDED_OVER}|You said hello", None)
    assert reloaded(front, url).text == page.text


def test_a_bug_is_an_error_that_tells_nothing(front, url):
    page = front.say(text="crash")
    assert "Something went wrong" in page.error
    assert "swordfish" not in str(page)


@pytest.mark.parametrize("sdk_rules", [False, True])
def test_a_chat_that_waits_for_a_supervisor_is_picked_up_later(front, url, agent, tmp_path, sdk_rules):
    front.visit(url, sdk_rules=sdk_rules)
    front.say(text="refund 900")
    page = front.answer(answers=[YES])
    assert (page.text, page.waits, page.status, page.error) == (WAITING, [], "waiting", None)
    assert getattr(page, "requests", 2) == 2
    assert front.reconnect().text == WAITING

    (call,) = agent.get("chat").pending
    approve = Approve(call=call.id, arguments={"amount": 950})
    agent.send("chat", approve, actor="sam", metadata={"role": "supervisor"})
    page = front.reconnect()
    assert (endings(page), len(page.waits), paid(tmp_path)) == ([({"amount": 950}, None)], 1, [])
    page = front.answer(answers=[YES])
    assert "Refunded 950." in page.text
    assert (endings(page), page.status, page.error) == ([({"amount": 950}, "ok")], "answered", None)
    assert WAITING not in page.text


def test_one_call_is_the_users_and_the_other_is_not(front, url, agent, tmp_path):
    assert [wait["call"] for wait in front.say(text="refund 40 200").waits] == ["c1-0"]
    page = front.answer(answers=[YES])
    assert (endings(page), page.status) == ([({"amount": 40}, "ok"), ({"amount": 200}, None)], "waiting")

    front.say(text="hello")
    (call,) = agent.get("chat").pending
    agent.send("chat", Approve(call=call.id), actor="olga")
    page = front.reconnect()
    assert sorted(page.text.split("|")) == [" Refunded 200.", "Refunded 40. ", "You said hello"]
    assert (page.said, page.status, page.error) == (["refund 40 200", "hello"], "answered", None)


@only("ai_sdk-7", "ai_sdk-6")
def test_approvals_may_be_answered_one_by_one(front, url, tmp_path):
    front.say(text="refund 40 50")
    page = front.answer(answers=[YES])
    assert (paid(tmp_path), len(page.waits), page.status) == ([40], 1, "asking")
    page = front.answer(answers=[YES])
    assert (page.text, len(page.calls), page.requests) == ("Refunded 40. | Refunded 50.", 2, 3)


@only("ai_sdk-7", "ai_sdk-6")
def test_the_sdks_own_rules_for_sending_do_not_loop(front, url):
    front.visit(url, sdk_rules=True)
    front.say(text="ask")
    front.answer(answers=[{"answer": 7}])
    front.say(text="refund 40 50")
    page = front.answer(answers=[YES, NO])
    assert (page.requests, page.status, page.error) == (4, "answered", None)


@only("ai_sdk-7", "ai_sdk-6")
def test_an_approval_in_an_earlier_message_leads_on_to_the_held_one(front, url):
    front.say(text="refund 40")
    assert front.say(text="hello").status == "held"
    assert reloaded(front, url).said == ["refund 40", "hello"]
    page = front.answer(answers=[YES])
    assert (page.text, page.status, page.error) == ("Refunded 40.|You said hello", "answered", None)


@only("ai_sdk-7", "ai_sdk-6")
def test_regenerating_and_editing_are_refused(front, url, tmp_path):
    front.say(text="hello")
    assert "cannot be regenerated" in front.regenerate().error
    assert front.reconnect().text == "You said hello"
    assert "cannot be edited" in front.edit(text="goodbye").error
    assert len(asked(tmp_path)) == 1


@only("ag_ui")
def test_a_page_that_writes_before_it_loads_has_its_messages_in_order(front, url):
    front.say(text="one")
    front.visit(url)
    assert [m["content"] for m in front.say(text="two").messages] == [
        "one",
        "You said one",
        "two",
        "You said two",
    ]


@only("ag_ui")
def test_a_client_that_lost_the_reply_to_its_answers_gives_them_again(front, url, agent, tmp_path):
    front.say(text="refund 40")
    (call,) = agent.get("chat").pending
    agent.send("chat", Approve(call=call.id), actor="ana")
    page = front.answer(answers=[YES])
    assert (page.text, page.waits, page.error, paid(tmp_path)) == ("Refunded 40.", [], None, [40])


def test_waits_and_answers_survive_a_killed_server(front, tmp_path):
    with ServerProcess(tmp_path, SERVER) as server:
        front.visit(server.url)
        front.say(text="refund 40 50")
        server.restart()
        assert front.answer(answers=[YES, YES]).text == "Refunded 40. | Refunded 50."
        front.say(text="ask")
        server.restart()
        before = front.answer(answers=[{"answer": 7}])
        assert (before.status, paid(tmp_path)) == ("answered", [40, 50])

        start_slowly(front, tmp_path, "slow one")
        server.restart()
        assert front.wait().error
        (tmp_path / "go").touch()
        page = front.reconnect()
        assert (page.text, page.error) == (f"{before.text}|You said slow one", None)


def offline(front, command, **options):
    front.network(up=False)
    assert command(**options).error
    front.network(up=True)


def supervisor_approves(agent):
    (call,) = agent.get("chat").pending
    agent.send("chat", Approve(call=call.id), actor="sam", metadata={"role": "supervisor"})
    agent.resume("chat")


def test_messages_that_were_written_offline_are_taken_in_order_and_once(front, url, tmp_path):
    front.say(text="hello")
    offline(front, front.say, text="one")
    offline(front, front.say, text="two")
    assert front.say(text="three").error is None
    page, said = front.say(text="four"), ["hello", "one", "two", "three", "four"]
    assert [text for text, _ in asked(tmp_path)] == page.said == said
    assert page.text == reloaded(front, url).text == "|".join(f"You said {text}" for text in said)


def test_an_unsent_message_that_cannot_be_taken_is_refused_aloud_and_blocks_nothing(front, url):
    offline(front, front.say, text="x" * 200_001)
    offline(front, front.say, text="one")
    page = front.say(text="hello")
    assert page.text.endswith("You said one|You said hello")
    assert 'The message "xxx' in page.error
    assert "Send less" in page.error
    assert front.say(text="again").error is None


def test_writing_after_a_supervisor_approved_brings_the_result(front, url, agent):
    front.say(text="refund 900")
    front.answer(answers=[YES])
    supervisor_approves(agent)
    page = front.say(text="news?")
    assert (page.text, endings(page)) == ("Refunded 900.|You said news?", [({"amount": 900}, "ok")])


@only("ai_sdk-7", "ai_sdk-6")
def test_a_page_that_never_resumes_gets_the_result_too(front, url, agent):
    front.visit(url, never_resumes=True)
    front.say(text="refund 900")
    front.answer(answers=[YES])
    supervisor_approves(agent)
    repeated = "Refunded 900.|" if front.name == "ai_sdk-6" else ""
    assert front.say(text="news?").text == f"Refunded 900.|{repeated}You said news?"
    assert front.reconnect().text == "Refunded 900.|You said news?"


@only("ai_sdk-7", "ai_sdk-6")
@pytest.mark.parametrize(("sdk_rules", "answer", "amounts"), [(False, NO, []), (True, YES, [40])])
def test_a_lost_approval_is_offered_again_when_the_user_writes(
    front, url, tmp_path, sdk_rules, answer, amounts
):
    front.visit(url, sdk_rules=sdk_rules)
    waits = front.say(text="refund 40").waits
    offline(front, front.answer, answers=[YES])
    page = front.say(text="do NOT refund")
    assert (paid(tmp_path), page.waits, page.status, page.error) == ([], waits, "held", None)
    page = front.answer(answers=[answer])
    page = front.submit() if sdk_rules else page  # they look only at the last message
    assert (paid(tmp_path), page.waits, page.error) == (amounts, [], None)
    assert page.text.endswith("You said do NOT refund")


@only("ai_sdk-7", "ai_sdk-6")
def test_a_lost_rejection_is_delivered_and_the_approval_beside_it_can_be_given_again(front, url, tmp_path):
    waits = front.say(text="refund 40 50").waits
    offline(front, front.answer, answers=[NO, YES])
    page = front.say(text="hello?")
    assert (paid(tmp_path), page.waits, page.calls[0]["ending"]) == ([], waits[1:], "rejected")
    page = front.answer(answers=[YES])
    assert (paid(tmp_path), page.waits, page.error) == ([50], [], None)
    assert page.text.endswith("You said hello?")


@only("ai_sdk-7", "ai_sdk-6")
def test_a_click_on_another_call_does_not_carry_a_lost_approval_past_a_message(front, url, tmp_path):
    waits = front.say(text="refund 40 50").waits
    offline(front, front.answer, answers=[YES])
    offline(front, front.say, text="do NOT refund")
    page = front.answer(answers=[NO])
    assert (paid(tmp_path), page.waits, page.status, page.error) == ([], waits[:1], "held", None)
    assert endings(page) == [({"amount": 40}, None), ({"amount": 50}, "rejected")]
    front.answer(answers=[YES])
    assert paid(tmp_path) == [40]


@only("ai_sdk-7", "ai_sdk-6")
def test_a_refused_message_holds_an_approval_back_until_another_is_sent(front, url, tmp_path):
    front.say(text="refund 40")
    offline(front, front.say, text="x" * 200_001)
    page = front.answer(answers=[YES])
    assert (paid(tmp_path), len(page.waits)) == ([], 1)
    assert page.error.endswith("Send less. Send another message, and then answer again.")
    front.say(text="hello")
    front.answer(answers=[YES])
    assert paid(tmp_path) == [40]


def test_a_message_withdraws_a_call_whose_approval_was_lost(front, tmp_path):
    @tool(approval=CUSTOMER)
    def pay() -> str:
        return "Paid."

    machine = assistant(ScriptedModel(tool_call(pay), default="Fine."), tools=[pay], withdraw_on_query=True)
    with served_agent(Agent(machine, store=tmp_path / "runs.db")) as url:
        front.visit(url)
        front.say(text="pay")
        offline(front, front.answer, answers=[YES])
        page = front.say(text="do NOT pay", answers=[{"decline": True}])  # only AG-UI's client needs them
        ending = "The call was rejected." if front.name == "ag_ui" else "The call was cancelled."
        assert ([call["output"] for call in page.calls], page.waits, page.error) == ([ending], [], None)
        assert (page.said, page.status) == (["pay", "do NOT pay"], "answered")
        assert front.say(text="hello").status == "answered"


@only("ag_ui")
@pytest.mark.parametrize(("answer", "amounts"), [(NO, []), (YES, [40])])
def test_the_client_forgets_a_lost_resume_so_one_beside_a_message_is_new(
    front, url, tmp_path, answer, amounts
):
    waits = front.say(text="refund 40").waits
    offline(front, front.answer, answers=[YES])
    page = front.say(text="one")
    assert (paid(tmp_path), page.waits, "resume" in page.error) == ([], waits, True)
    page = front.say(text="two", answers=[answer])
    assert (paid(tmp_path), page.waits, page.error) == (amounts, [], None)
    assert page.text.endswith("You said one|You said two")


@only("ai_sdk-7", "ai_sdk-6")
def test_a_question_in_an_earlier_message_can_be_answered(front, url):
    front.say(text="ask")
    front.say(text="hello")
    assert "does not fit" in front.answer(answers=[{"answer": 8}]).error
    page = front.answer(answers=[{"answer": 9}])
    assert (page.waits, page.error, page.text) == ([], None, reloaded(front, url).text)
    assert page.text.endswith("You said hello")


def ask() -> Question[int]:
    return Question(text="Which order?", choices=[7, 9])


def test_a_refused_answer_is_asked_for_again_and_the_approval_beside_it_shows_as_paid(front, tmp_path):
    @tool(approval=CUSTOMER)
    def pay() -> str:
        return "Paid."

    model = ScriptedModel([tool_call(pay), tool_call(ask)], "Done.")
    with served_agent(Agent(assistant(model, tools=[pay, ask]), store=tmp_path / "runs.db")) as url:
        front.visit(url)
        question = front.say(text="both").waits[1]
        page = front.answer(answers=[YES, {"answer": 8}])
        assert (page.calls[0]["ending"], page.waits) == ("ok", [question])
        assert "does not fit" in page.error
        page = front.answer(answers=[{"answer": 9}])
        assert (page.text, page.waits, page.error) == ("Done.", [], None)


def test_a_late_answer_is_told_that_the_question_timed_out(front, tmp_path):
    model = ScriptedModel(tool_call(ask), "Never mind.")
    agent = Agent(assistant(model, tools=[ask], approval_timeout=0.5), store=tmp_path / "runs.db")
    with served_agent(agent) as url:
        front.visit(url)
        assert front.say(text="ask").waits
        time.sleep(0.5)
        agent.resume("chat")
        page = front.answer(answers=[{"answer": 9}])
        assert (page.text, page.waits, page.error) == ("Never mind.", [], None)
        assert "in time" in page.calls[0]["output"]
        assert reloaded(front, url).calls == page.calls


@only("ag_ui")
def test_held_messages_stand_where_a_reload_puts_them(front, url, agent, tmp_path):
    agent.send("chat", UserQueryReceived(content="refund 40"), actor="ana", start=True)
    for text in ("one", "refund 50", "two"):
        agent.send("chat", UserQueryReceived(content=text), actor="ana")
    front.load()
    page = front.answer(answers=[YES])
    assert page.said == ["refund 40", "one", "refund 50", "two"]
    assert [m["id"] for m in page.messages] == [m["id"] for m in reloaded(front, url).messages]


def test_a_refusal_is_a_sentence(front, url):
    assert front.say(text=" ").error.removeprefix("HTTP 400: ").startswith("the message is empty")
    front.open(url=url, id="chat", headers={})
    assert "{" not in front.say(text="hello").error


def test_a_person_takes_the_chat_and_the_user_reads_their_words(front):
    agent, notice = transferring(), "This is waiting for a person to reply."
    with served_agent(agent) as url:
        front.visit(url)
        assert front.say(text="human").text == notice
        page = front.say(text="hello?")
        assert (page.text.split("|")[-1], page.status, page.error) == (notice, "waiting", None)
        for text in ("Olga here.", "I am on it."):
            agent.send("chat", FinalResponseReady(content=text), actor="olga")
        page = front.reconnect()
        assert (page.text.split("|")[-2:], page.status) == (["Olga here.", "I am on it."], "answered")
        assert [item.state for item in agent.inbox()] == ["with_person"]

        agent.send("chat", BackToAssistant(), actor="olga")
        front.say(text="thanks")
        page = reloaded(front, url)
        assert (page.text, page.said) == (
            "Olga here.|I am on it.|You said thanks",
            ["human", "hello?", "thanks"],
        )


def test_a_message_that_the_chat_defers_is_held_with_a_notice(front):
    with served_agent(transferring(defers=True)) as url:
        front.visit(url)
        front.say(text="human")
        page = front.say(text="hello?")
        assert (page.status, page.error) == ("held", None)
        assert page.text.endswith("This message will be read once the one before it has been dealt with.")
