"""The explorer as a file, driven in Chromium."""

import pytest
from pydantic import create_model

from stateward.engine import (
    Agent,
    Document,
    Final,
    Image,
    Machine,
    State,
    UserQueryReceived,
    tool,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from stateward.machines.practice import Service
from tests.support.explored import QUERY, long_count, long_talk, support
from tests.support.kit import Answer, Note, Ok, single

browser = pytest.mark.browser


@pytest.fixture
def site():
    with Service({}) as site:
        yield site
    assert site.requests == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return int(page.get_by_role("slider").get_attribute("aria-valuenow"))


def here(page):
    return page.locator(".state.here text").first.text_content()


def detail(page):
    return " ".join(page.locator(".detail").inner_text().split())


def pick(page, text):
    page.get_by_role("option").filter(has_text=text).first.click()


@browser
def test_the_keys_step_through_a_run_and_the_diagram_follows(explore, refunded):
    page = explore(refunded)
    assert (press(page), here(page)) == (len(refunded.records), "answered")
    assert (press(page, "Home", "ArrowLeft"), here(page)) == (1, "think")
    assert page.locator(".row.seen").count() == 0
    assert press(page, "ArrowRight") == 2
    assert press(page, "e") == 3
    assert (press(page, "Shift+ArrowRight"), here(page)) == (4, "think.retry")
    assert "Failed [retryable]" in page.locator(".row.taken").text_content()
    assert "too_long" in "".join(page.locator(".row.refused").all_text_contents())
    assert "transient" in detail(page).lower() and "the model is overloaded" in detail(page)
    refused = "Failed [too_long] refused by its guard Failed [was_rejected] refused by its guard"
    assert f"{refused} Failed [retryable] the guard passed" in detail(page)
    page.get_by_text("Traceback").click()
    assert "Failure: the model is overloaded" in page.locator(".detail pre").inner_text()


@browser
def test_the_mouse_scrubs_plays_and_jumps_to_a_state(explore, refunded):
    page = explore(refunded)
    track = page.get_by_role("slider").bounding_box()
    page.mouse.move(track["width"] / 2, track["y"] + 15)
    page.mouse.down()
    assert abs(press(page) - len(refunded.records) / 2) <= 1
    page.mouse.move(0, track["y"] - 100)
    page.mouse.up()
    assert press(page) == 1
    page.get_by_role("button", name="Play").click()
    page.locator('[role=slider][aria-valuenow="2"]').wait_for()
    page.get_by_role("button", name="Pause").click()
    page.locator(".s_use_tools").click()
    assert refunded.records[press(page) - 1].target == "use_tools"
    page.get_by_role("button", name="By time").click()
    page.mouse.click(track["width"] - 5, track["y"] + 15)
    assert press(page) == len(refunded.records)


@browser
def test_every_prompt_is_shown_as_it_was_sent(explore, refunded):
    page = explore(refunded)
    assert len(refunded.prompts) == 4
    press(page, "Home")
    for seq, request in refunded.prompts.items():
        while press(page) < seq:
            press(page, "ArrowRight")
        assert press(page) == seq
        shown = page.locator("section:has(> h3:has-text('Prompt')) .message > .prose").all_text_contents()
        assert shown == [message.content for message in request.messages if message.content]
    assert "10 tokens in 5 tokens out" in detail(page) and "I was told: Refunded 249." in detail(page)
    assert "Tools offered: find_order, refund" in detail(page)
    assert f"{refunded.usage.tokens} tokens" in " ".join(page.locator(".banner").inner_text().split())


@browser
def test_a_tool_call_shows_its_arguments_its_hooks_and_every_digit_of_its_result(explore, refunded):
    page = explore(refunded)
    page.get_by_role("button", name="Calls").click()
    pick(page, "Call find_order")
    for text in ("order 0007", "serial 12345678901234567891", "pad_order changed the input"):
        assert text in detail(page)


@browser
def test_a_search_narrows_the_list_and_the_steps(explore, refunded):
    page = explore(refunded)
    page.keyboard.press("/")
    page.keyboard.type("OVERLOADED")
    assert page.get_by_role("option").count() == 2
    page.get_by_role("button", name="Previous record").click()
    assert press(page) == 4
    page.get_by_role("searchbox").fill("nowhere")
    assert page.get_by_text("No record matches").is_visible()


@browser
def test_it_goes_down_into_a_child_and_comes_back_to_the_same_place(explore, refunded):
    page = explore(refunded)
    page.get_by_role("button", name="Steps").click()
    pick(page, "ApprovalsNeeded")
    place = press(page)
    page.locator("button.child").click()
    assert (page.locator("h1").inner_text(), here(page)) == ("approval", "finished")
    pick(page, "by ana")
    assert "sent by ana" in detail(page)
    assert press(page, "u") == place
    press(page, "Enter")
    page.get_by_role("button", name="ticket").click()
    assert page.locator("h1").inner_text() == "assistant"


@browser
def test_a_file_says_what_waits_and_has_no_buttons_to_answer(explore):
    page = explore(support().run(QUERY))
    assert "awaiting_approval waits for Approve or Reject" in page.locator(".ask").inner_text()
    assert page.locator(".ask .request > dl > dt").all_inner_texts() == ["name", "arguments"]
    assert page.locator(".ask button, .detail header button").all_inner_texts() == ["Open"]


@browser
def test_it_follows_the_readers_theme_unless_told_and_the_diagram_does_too(explore, refunded, tab):
    def papers(page):
        return {
            page.locator(".explorer").evaluate("e => getComputedStyle(e).backgroundColor"),
            page.locator(".stage svg > rect").evaluate("e => getComputedStyle(e).fill"),
        }

    tab.emulate_media(color_scheme="dark")
    assert papers(explore(refunded)) == {"rgb(15, 20, 28)"}
    tab.get_by_role("button", name="Switch between").click()
    assert papers(tab) == papers(explore(refunded, theme="light")) == {"rgb(255, 255, 255)"}
    tab.emulate_media(color_scheme="light")


MARKUP = '</script><!--<script><img src=x onerror="console.log(1)"><b id="bold">{0}\u2028&amp;\\u003c'


@browser
def test_text_from_users_and_models_stays_text(explore, site):
    @tool
    def echo(text: str) -> dict[str, str]:
        """Say it back."""
        return {text: text, "__proto__": text}

    model = ScriptedModel([MARKUP, tool_call(echo, text=MARKUP)], MARKUP, name=MARKUP)
    query = UserQueryReceived(content=MARKUP, images=(Image(url=f"{site.url}/seen.png"),))
    outcome = Agent(assistant(model, tools=[echo], name=MARKUP)).run(query, id=MARKUP, actor=MARKUP)
    page = explore(outcome)
    press(page, "Home")
    for _ in outcome.records:
        assert MARKUP in page.locator(".detail").text_content() or "ToolsAnswered" in detail(page)
        assert page.locator("img, #bold").count() == 0
        press(page, "ArrowRight")
    assert page.locator("h1").text_content() == page.locator(".who code").text_content() == MARKUP


@browser
def test_each_record_is_shown_on_the_table_that_it_ran_on_with_its_state_hooks(explore, tmp_path):
    def build(*names):
        states = [State(name) for name in names]
        states[0].on_exit(tidy)
        rows = [
            one.on(Answer).to(other) for one, other in zip(states, [*states[1:], Final("done")], strict=True)
        ]
        return Machine(
            "form", rows, states[-1].after(1e15).to(states[0]), states[0].on(Note).stay(), initial=states[0]
        )

    async def tidy(run, event): ...

    Agent(build(MARKUP), store=tmp_path / "runs.db").run(id="form")
    page = explore(Agent(build(MARKUP, "constructor"), store=tmp_path / "runs.db").send("form", Answer()))
    assert here(page) == "constructor" and "tidy on leaving </script>" in detail(page)
    press(page, "Home")
    assert page.locator(".s_constructor, #bold").count() == 0 and here(page).startswith("</script>")


@browser
def test_ten_thousand_records_put_about_as_much_on_the_page_as_a_thousand(explore):
    """What keeps a step quick. tests/benchmarks/explorer.py times it."""

    def elements(records):
        page = explore(long_count(records))
        assert press(page) == records and page.get_by_role("option").count() < 40
        assert press(page, "ArrowLeft", "ArrowLeft") == records - 2
        return page.locator(".explorer *").count()

    assert elements(10_000) < 1.2 * elements(1_000)


@pytest.mark.slow
def test_the_file_grows_in_step_with_a_conversation():
    short, middle, long = (len(long_talk(rounds).to_html()) for rounds in (10, 20, 30))
    assert long - middle < 1.05 * (middle - short)


@pytest.mark.slow
def test_a_description_of_tools_is_in_the_file_once(refunded):
    assert refunded.to_html().count("Look an order up.") == 1


def test_an_unknown_theme_is_refused(refunded):
    with pytest.raises(ValueError, match="'light' or 'dark'"):
        refunded.to_html(theme="night")


@browser
def test_a_users_events_with_the_names_of_built_in_ones_are_shown_as_any_other(explore):
    names = ["Joined", "LLMRequestSent", "ChildEnded", "Forked", "Failed"]

    async def work(run, event):
        for name in names:
            run.emit(create_model(name, __base__=Note)(text=f"my {name}"))
        return Ok()

    page = explore(Agent(single(work)).run())
    for name in names:
        pick(page, f"my {name}")
        assert f"my {name}" in detail(page)


@browser
def test_a_document_is_shown_by_name_and_size_and_a_text_file_opens_as_text(explore):
    pdf = Document.from_bytes(b"%PDF-1.7" + bytes(1_992), name="report.pdf")
    query = UserQueryReceived(
        content="Read", documents=[pdf, Document.from_bytes(f"é{MARKUP}".encode(), name=MARKUP)]
    )
    page = explore(Agent(assistant(ScriptedModel("Read."))).run(query))
    press(page, "Home")
    for _ in ("the query", "the prompt"):
        page.locator(".detail summary", has_text="Text").first.click()
        page.locator(".detail pre", has_text=f"é{MARKUP}").wait_for()
        assert "report.pdf application/pdf, 2,000 bytes" in page.locator(".detail").text_content()
        assert page.locator("img, #bold").count() == 0
        press(page, "ArrowRight")
