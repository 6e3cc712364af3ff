"""The served console in Chromium. A fault in its script, a breach of its policy or a request elsewhere fails."""

import contextlib
import re

import pytest

from stateward.engine import (
    Agent,
    Approve,
    Approver,
    Archive,
    Machine,
    Reject,
    State,
    UserQueryReceived,
    state,
)
from stateward.engine.web import web_app
from tests.diagrams.browser import browser_page
from tests.support.desk import desk, paid
from tests.support.kit import Go, done
from tests.support.lost_refunds import LosingShop, ask_for_refund, lost
from tests.support.shop_chats import Shop, ask, morning
from tests.support.transfers import transferring
from tests.support.web import ServerProcess, identify, served, served_agent

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api", reason="needs the browser dependency group").expect
expect.set_options(timeout=30_000)

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 780}
REFUND = "Order A-1 arrived cracked. Can I have my 249 back?"
MARKUP = '<img src="x" onerror="document.title = 1"><b>bold</b>'


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page.context.browser


@pytest.fixture
def visit(browser):
    @contextlib.contextmanager
    def visit(url, view="", size=LAPTOP, theme="light"):
        troubles = []
        with browser.new_context(viewport=size, color_scheme=theme, has_touch=size is PHONE) as context:
            context.add_cookies([{"name": "user", "value": "sam", "url": url}])
            page = context.new_page()
            page.on("pageerror", lambda error: troubles.append(error))
            page.on("console", lambda said: "Failed to load" in said.text or troubles.append(said.text))
            page.on("request", lambda sent: sent.url.startswith(url) or troubles.append(sent.url))
            page.goto(f"{url}/#{view}")
            yield page
        assert troubles == []

    return visit


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def listed(page):
    return page.locator("tbody a.id:visible")


def press(page, control):
    """By keyboard, once it has been still for long enough."""
    expect(control).to_be_enabled()
    control.focus()
    page.keyboard.press("Enter")


def test_runs_are_found_by_mouse_and_the_address_keeps_the_view(visit, tmp_path):
    morning(tmp_path / "runs.db", chats=7, outage=())
    agent = Shop().agent(store=tmp_path / "runs.db")
    with served_agent(agent) as url, visit(url) as page:
        expect(listed(page)).to_have_count(7)
        button(page, "approvals: 2 runs").click()
        expect(listed(page)).to_have_text(["chat-105", "chat-101"])
        page.get_by_label("Actor").fill("user-7")
        page.keyboard.press("Enter")
        expect(listed(page)).to_have_text(["chat-101"])

        page.get_by_text("arrived cracked").click()
        expect(page.locator(".who code")).to_have_text("chat-101")
        assert button(page, "Switch between light and dark").count() == 1
        page.reload()
        expect(page.locator(".ask")).to_contain_text("refund")
        page.go_back()
        expect(listed(page)).to_have_text(["chat-101"])
        button(page, "Clear").click()
        expect(listed(page)).to_have_count(7)

        listed(page).first.hover()
        ask(agent, "new", MARKUP, MARKUP)
        expect(button(page, "Show 1 new")).to_be_visible()
        assert listed(page).first.inner_text() == "chat-106"
        page.mouse.move(0, 0)
        expect(page.locator("tbody tr").first).to_contain_text(MARKUP)
        assert page.locator("tbody :is(img, b)").count() == 0

        page.get_by_label("Metadata").fill("pro")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("Write it as plan=pro")


def test_the_inbox_is_answered_by_keyboard_and_news_moves_nothing(visit):
    shop = Shop()
    agent = shop.agent()
    with served_agent(agent) as url:
        first, second = (ask(agent, id, REFUND).pending[0].id for id in ("first", "second"))
        with visit(url, "tab=inbox", theme="dark") as page:
            expect(page.locator(".console")).to_have_css("background-color", "rgb(15, 20, 28)")
            page.locator(".entry").first.focus()
            page.keyboard.press("ArrowDown")
            page.keyboard.press("Enter")
            card = page.locator(".card:visible")
            expect(card).to_contain_text(re.compile(f"left.*{first}.*249.*cracked.*find_order.*succeeded"))
            for _ in range(2):  # the second time, the item is open already
                expect(card).to_be_focused(timeout=3_000)
                page.keyboard.press("Escape")
                expect(page.locator(".entry").nth(1)).to_be_focused()
                page.keyboard.press("Enter")
            press(page, button(card, "Edit"))
            (amount := card.get_by_label("Amount")).fill("200")
            place = (approve := button(card, "Approve as edited")).bounding_box()

            ask(agent, "first", MARKUP)
            expect(card).to_contain_text("The user has written again")
            expect(amount).to_be_focused()
            assert approve.bounding_box() == place
            press(page, approve)
            expect(card).to_contain_text("nothing was sent")
            press(page, button(card, "Show the change"))
            expect(card).to_contain_text(MARKUP)
            assert (shop.paid, amount.input_value()) == ([], "200")

            press(page, approve)
            expect(card).to_contain_text("Approve was sent")
            assert shop.paid == [("A-1", 200)]
            (record,) = [r for r in agent.get(first).records if r.type == "Approve"]
            assert (record.actor, record.metadata) == ("sam", {"role": "supervisor"})

            page.keyboard.press("Enter")  # the focus is on Next
            expect(card).to_contain_text(second)
            agent.send("second", Reject(call=second))
            expect(card).to_contain_text("no longer waits")
            page.mouse.move(0, 0)
            expect(page.get_by_text("Nothing waits for a person")).to_be_visible()


def test_all_that_an_outage_hit_is_tried_again_from_a_phone(visit):
    shop = Shop()
    agent = shop.agent()
    with served_agent(agent) as url:
        shop.is_down = True
        for id in ("a", "b"):
            ask(agent, id, "Hello")
        shop.is_down = False
        with visit(url, size=PHONE) as page:
            page.get_by_role("link", name="Failures").tap()
            expect(page.locator(".dependency")).to_contain_text("100% failed")
            page.get_by_role("link", name="503").tap()
            expect(listed(page)).to_have_text(["b", "a"])
            expect(page.locator(".cause")).to_be_focused()
            page.keyboard.press("Escape")
            expect(page.get_by_role("link", name="503")).to_be_focused()
            page.keyboard.press("Enter")
            button(page, "Select all").tap()
            button(page, "Act…").tap()
            page.get_by_role("radio", name="RetryTurn").tap()
            ask(agent, "a", "Anybody there?")
            button(page, "Send RetryTurn to 2 runs").tap()
            expect(page.locator(".results li")).to_have_text(
                [re.compile("^amoved on"), re.compile("^bdone.*answered")]
            )
            assert [r.actor for id in "ab" for r in agent.get(id).records if r.type == "RetryTurn"] == ["sam"]
            assert page.locator(".console").evaluate("root => root.scrollWidth") == PHONE["width"]


def test_a_chat_streams_beside_its_diagram_with_an_approval_in_place(visit):
    shop = Shop()
    with served_agent(shop.agent()) as url, visit(url) as page:
        page.get_by_role("link", name="try the machine").click()
        shop.is_slow = True
        page.get_by_label("Message").fill(REFUND)
        page.keyboard.press("Enter")
        button(page.locator(".called", has_text="refund"), "Approve").dblclick()
        expect(page.locator(".said").last).to_have_text("Here is")
        expect(page.locator(".trial .state.here text").first).to_have_text("think")
        shop.is_slow = False
        for _ in range(2):
            expect(page.locator(".said")).to_have_text([REFUND, "Here is what I found. Refunded 249.00."])
            page.reload()
        assert shop.paid == [("A-1", 249)]


def test_a_machine_that_is_no_chat_is_tried_from_a_form_and_read_beside_another(visit, tmp_path):
    @state
    async def work(run, go: Go) -> Go:
        return go

    waits, store = State("waits"), tmp_path / "runs.db"
    machine = Machine("counter", work.on(Go).to(waits), waits.on(Go).to(done), initial=work)
    morning(store, chats=2)
    with served_agent(agent := Agent(machine, store=store)) as url, visit(url, "tab=try") as page:
        page.get_by_role("form").get_by_role("textbox").fill("7")
        button(page, "Start").click()
        button(page, "Go…").click()
        button(page, "Send Go").click()
        expect(page.get_by_role("log")).to_have_text(re.compile("work.*waits.*done.*The run is done"))
        assert [(run.actor, run.records[0].data) for run in agent.runs()] == [("sam", {"n": 7})]

    with Archive(store) as archive, served(web_app(archive, identify=identify)) as url, visit(url) as page:
        expect(listed(page)).to_have_count(3)
        page.get_by_label("Machine", exact=True).select_option("counter")
        expect(button(page, "done: 1 run")).to_be_visible()
        page.get_by_role("link", name="Inbox").click()
        page.locator(".entry").click()
        expect(page.locator(".card")).to_contain_text("only reads")
        assert (
            page.locator(":is(.card button, [type=checkbox], .tab):visible").count() == 3
        )  # the tabs that read


def test_it_says_when_it_has_lost_its_server_and_carries_on_afterwards(visit, tmp_path):
    source = """
        from tests.support.shop_chats import Shop
        from tests.support.web import identify, web_app
        app = web_app(Shop().agent(store="runs.db"), identify=identify)
    """
    morning(tmp_path / "runs.db", chats=2)
    with ServerProcess(tmp_path, source) as server, visit(server.url, "tab=inbox") as page:
        page.locator(".entry").click()
        page.get_by_label("Reason").fill("half a reason")
        server.kill()
        expect(page.get_by_text("The server does not answer")).to_be_visible()
        expect(page.locator(".top .live")).to_have_text("offline")
        server.start()
        expect(page.locator(".top .live")).to_have_text("live")
        button(page, "Reject").click()
        expect(page.locator(".card")).to_contain_text("Reject was sent")
        page.context.clear_cookies()
        expect(page.get_by_text("no longer lets you in")).to_be_visible()
    with Archive(tmp_path / "runs.db") as archive:
        assert "half a reason" in str(archive.get("chat-101").to_dict())


def test_each_step_of_an_approval_is_shown_and_a_refusal_is_no_success(visit, tmp_path):
    with served_agent(agent := desk(tmp_path)) as url:
        call = ask(agent, "chat", "refund 900", "sam").pending[0].id
        with visit(url, f"tab=inbox&item={call}") as page:
            card = page.locator(".card")
            button(card, "Approve").click()
            expect(card).to_contain_text(re.compile("Approved by sam as customer.*Approve was sent"))
            button(card, "Approve").click()  # the two steps need two people
            expect(card.get_by_role("alert")).to_contain_text("still waits")
            assert "was sent" not in card.inner_text()
    assert paid(tmp_path) == []


def test_an_edited_call_shows_who_changed_it_and_from_what(visit, tmp_path):
    with served_agent(agent := desk(tmp_path)) as url:
        call = ask(agent, "chat", "refund 40", "ana").pending[0].id
        agent.send(call, Approve(arguments={"amount": 900}), actor="ana")
        with visit(url, f"tab=inbox&item={call}") as page:
            for card in (page.locator(".card"), page.locator(".ask")):
                expect(card).to_contain_text("900")
                assert re.search(r"Edited by ana. Before that:\s+amount\s+40", card.inner_text())
                assert "true" not in card.inner_text()
                page.goto(f"{url}/#run={call}")


def test_a_chat_does_not_say_that_it_works_while_a_call_waits(visit):
    with served_agent(agent := Shop().agent()) as url:
        ask(agent, "chat", REFUND)
        with visit(url) as page:

            def read_too_early(route):
                """The stream is read before the waits are, so it may not have come to rest yet."""
                reply = route.fetch().json()
                if "updates" in reply:
                    reply["updates"] = [each for each in reply["updates"] if each["type"] != "rested"]
                route.fulfill(json=reply)

            page.route(lambda address: True, read_too_early)
            page.evaluate("location.hash = 'tab=try&chat=chat'")
            expect(button(page, "Approve")).to_be_visible()
            assert not page.get_by_text("Working…").is_visible()
            page.unroute_all(behavior="ignoreErrors")


def test_an_item_that_is_tried_again_says_that_it_is_still_failing(visit):
    shop = Shop()
    shop.is_down = True
    with served_agent(agent := shop.agent()) as url:
        ask(agent, "chat", "Hello")
        with visit(url, "tab=inbox&item=chat") as page:
            button(page, "Send RetryTurn").click()
            news = page.locator(".card-news .callout")
            expect(news).to_contain_text("RetryTurn was sent")
            assert "still failing" in news.inner_text() and news.get_attribute("data-tone") == "failed"


def test_a_call_that_may_repeat_an_effect_stands_out_and_is_approved_only_by_itself(visit, tmp_path):
    with served_agent(agent := desk(tmp_path)) as url:
        ask(agent, "plain", "refund 300")
        ask(agent, "twice", "refund 200 200")
        with visit(url, "tab=inbox") as page:
            expect(page.locator(".entry")).to_have_count(3)
            assert page.locator(".entry .chip", has_text="may repeat").count() == 2
            button(page, "Select all").click()
            button(page, "Act…").click()
            page.get_by_role("radio", name="Send Approve").click()
            expect(page.get_by_role("dialog")).to_contain_text(
                "Left out, since they may repeat an effect: 2."
            )
            button(page, "Send Approve to 1 run").click()
            button(page, "Done").click()
            assert paid(tmp_path) == [300]

            page.locator(".entry", has_text="twice").first.click()
            expect(page.locator(".card .warning")).to_contain_text("identical call")
            page.get_by_role("link", name="Open the run").click()
            expect(page.locator(".ask .warning")).to_contain_text("identical call")
            ask(agent, "twice", "Yes, both.")
            expect(page.locator(".ask")).to_contain_text("Yes, both.")
            button(page, "Approve").click()
            expect(page.locator(".ask")).to_have_count(0)
            assert paid(tmp_path) == [200, 300]


def test_a_call_in_doubt_is_checked_in_the_inbox(visit):
    shop = LosingShop(lost())
    agent = Agent(shop.machine)
    ask_for_refund(agent)
    agent.send("c", UserQueryReceived(content="ok, thanks"))
    with served_agent(agent) as url, visit(url, "tab=inbox") as page:
        page.locator(".entry").click()
        expect(page.locator(".card")).to_contain_text(shop.keys[0])
        press(page, button(page, "It did not happen"))
        expect(button(page, "It happened")).to_be_hidden()
        last = agent.get("c").records[-1]
        assert (last.actor, last.data, agent.inbox()) == ("sam", {"key": shop.keys[0], "happened": False}, [])


def test_a_transferred_chat_is_titled_with_its_last_message(visit):
    agent = transferring()
    for text in ("first", "human", "is anybody there?"):
        agent.send("c", UserQueryReceived(content=text), start=True)
    with served_agent(agent) as url, visit(url, "tab=inbox") as page:
        expect(page.locator(".entry")).to_contain_text("is anybody there?")


def test_an_approval_says_when_somebody_else_asked_in_the_owners_chat(visit):
    agent = Agent(LosingShop(lost(), approval=Approver(name="customer", requester=True)).machine)
    agent.run(UserQueryReceived(content="hello"), id="c", actor="ben")
    agent.send("c", UserQueryReceived(content="refund 7"), actor="olga")
    with served_agent(agent) as url, visit(url, "tab=inbox") as page:
        page.locator(".entry").click()
        expect(page.locator(".card .callout")).to_have_text("Asked for by olga, who did not start this chat.")
