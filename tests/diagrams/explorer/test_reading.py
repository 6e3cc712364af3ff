"""Whether a run can be read in the explorer: sizes, contrast, failures, the keyboard and a phone."""

import base64

import pytest

from stateward.engine import Agent, Approve, Failure, Final, Machine, State, only_after, recover, state, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.diagrams.explorer.test_page import detail, pick, press
from tests.support.explored import QUERY, find_order, long_chain
from tests.support.gallery import phases
from tests.support.kit import Answer

pytestmark = pytest.mark.browser

# Each text in view with its contrast. What lies behind it is read from a screenshot that has no text.
CONTRASTS = """async (root, shot) => {
  const image = Object.assign(new Image(), { src: `data:image/png;base64,${shot}` });
  await image.decode();
  const canvas = new OffscreenCanvas(image.width, image.height).getContext("2d", { willReadFrequently: true });
  const light = (x, y) => [...canvas.getImageData(x, y, 1, 1).data].slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, n) => sum + c * [0.2126, 0.7152, 0.0722][n], 0.05);
  canvas.drawImage(image, 0, 0);
  return [...root.querySelectorAll("*")].flatMap((element) => {
    const { x, y, width, height } = element.getBoundingClientRect();
    const at = [x + width / 2, y + height / 2].map(Math.floor);
    const hasText = [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
    const over = root.getRootNode().elementFromPoint(...at);
    if (!hasText || !width || !(over === element || (over?.closest("svg") && element.matches("text")))) return [];
    const behind = light(...at);
    canvas.globalAlpha = 1;
    for (let e = element; e; e = e.parentElement) canvas.globalAlpha *= getComputedStyle(e).opacity;
    canvas.fillStyle = getComputedStyle(element)[element.matches("text") ? "fill" : "color"];
    canvas.fillRect(...at, 1, 1);
    return [[element.textContent, Math.max(light(...at) / behind, behind / light(...at))]];
  });
}"""
NO_TEXT = "* { -webkit-text-fill-color: transparent !important } text { visibility: hidden }"


@pytest.fixture(scope="module")
def chain():
    return long_chain(11, breaks_at=2)


@pytest.fixture(autouse=True)
def laptop(tab):
    tab.set_viewport_size({"width": 1366, "height": 768})


def middle(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def focused(page):
    return page.locator(":focus").last


def test_25_states_open_at_a_size_that_can_be_read_with_the_failure_in_view(explore, chain):
    page = explore(chain)
    sizes = "texts => texts.map(text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a)"
    assert min(page.locator(".stage text").evaluate_all(sizes)) >= 10.99
    widths = [page.locator(part).bounding_box()["width"] for part in (".stage > svg", ".stage")]
    assert widths[0] > 0.75 * widths[1]
    page.locator(".failures").get_by_text("the disk is busy").click()
    assert detail(page).startswith("stage_2 failed")


def test_a_large_machine_opens_with_only_the_retry_that_the_run_took(explore, chain):
    page = explore(chain)
    assert page.locator(".stage .state.retry text").all_text_contents() == ["stage_2.retry"]
    page.get_by_role("button", name="Fold recovery").click()
    assert page.locator(".stage .state.retry").count() == 11


def test_a_record_in_a_collapsed_phase_is_shown_on_that_phase(explore):
    page = explore(Agent(phases("Hello.")).run(QUERY))
    assert page.locator(".stage .state.here text").first.text_content() == "anonymous"


@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("run", ["refunded", "chain"])
def test_every_label_has_a_contrast_of_4_5(explore, request, run, theme):
    page = explore(request.getfixturevalue(run), theme=theme)
    press(page, "Home", "e", "e")
    page.get_by_role("button", name="Show the whole machine").click()
    shot = base64.b64encode(page.screenshot(style=NO_TEXT)).decode()
    contrasts = page.locator(".explorer").evaluate(CONTRASTS, shot)
    assert len(contrasts) > 100
    assert [(text, round(ratio, 1)) for text, ratio in contrasts if ratio < 4.5] == []


def test_the_wheel_zooms_at_the_pointer_and_neither_zooming_nor_folding_moves_the_view(explore, chain):
    page = explore(chain)
    page.locator(".s_stage_3").evaluate("state => state.scrollIntoView({ block: 'center' })")
    place, width = middle(page, ".s_stage_3"), page.locator(".s_stage_3").bounding_box()["width"]
    for name in ("Zoom in", "Fold recovery", "Fold recovery"):
        page.get_by_role("button", name=name).click()
        assert middle(page, ".s_stage_3")[1] == pytest.approx(place[1], abs=15)
    page.mouse.move(*(place := middle(page, ".s_stage_2")))
    page.mouse.wheel(0, -300)
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert page.locator(".s_stage_3").bounding_box()["width"] > 1.5 * width
    assert middle(page, ".s_stage_2") == pytest.approx(place, abs=3)


def test_a_call_that_failed_in_a_child_is_counted_and_listed_and_a_refusal_is_no_failure(explore):
    @tool(approval=True)
    async def pay() -> str:
        raise Failure("permanent", "the card has expired")

    model = ScriptedModel(tool_call(pay), tool_call(find_order, order="7"), tool_call(pay), "Sorry.")
    agent = Agent(assistant(model, tools=[pay, find_order], require=[only_after(pay, find_order)]))
    waiting = agent.run(QUERY, id="chat")
    page = explore(agent.send("chat", Approve(call=waiting.pending[0].id)))
    assert "1 failure 1 refusal" in " ".join(page.locator(".banner").inner_text().split())
    assert page.get_by_role("option").filter(has_text="Copied").count() == 0
    page.get_by_role("button", name="Errors").click()
    assert page.locator(".record b").all_inner_texts()[0] == "pay refused"
    pick(page, "the card has expired")
    assert page.locator("h1").inner_text() == "approval" and "the card has expired" in detail(page)


def test_a_refused_row_says_whether_its_guard_or_its_bound_refused(explore):
    ask = State("ask")
    row = ask.on(Answer).when(lambda log, answer: answer.text == "yes", "agreed").at_most(1, per="turn")
    agent = Agent(Machine("form", row.to(ask), ask.on(Answer).to(ask), initial=ask, forever=True))
    for text in ("yes", "no", "no"):  # the last is in a new turn, so the bound allows it again
        outcome = agent.send("form", Answer(text=text), start=True)
    page = explore(outcome)
    assert "refused by its guard Answer taken" in detail(page)
    press(page, "ArrowLeft")
    assert "refused by its bound (at most once per turn)" in detail(page)


def test_on_a_phone_a_tapped_record_is_shown(explore, refunded, tab):
    tab.set_viewport_size({"width": 390, "height": 700})
    page = explore(refunded)
    page.get_by_role("option").nth(-2).click()
    assert middle(page, ".detail small")[1] + 100 < page.locator("footer").bounding_box()["y"]


def test_search_finds_actors_goes_to_a_match_on_enter_and_stays_with_its_run(explore):
    @tool(approval=True)
    async def pay() -> str:
        return "Paid."

    agent = Agent(assistant(ScriptedModel(tool_call(pay), "Done."), tools=[pay]))
    page = explore(agent.run(QUERY, actor="zelda"))
    page.get_by_role("searchbox").fill("zelda")
    assert press(page, "Enter") == 1
    page.get_by_role("button", name="Open").click()
    assert page.get_by_role("searchbox").input_value() == ""


def test_buttons_keep_the_keyboards_focus(explore, refunded):
    page = explore(refunded)
    page.get_by_role("button", name="Play").press("Enter")
    assert focused(page).get_attribute("aria-label").startswith("Pause")
    press(page, "Enter")
    page = explore(Agent(assistant(ScriptedModel("word " * 500))).run(QUERY))
    pick(page, "Reply")
    page.get_by_role("button", name="Show all").click()
    assert press(page, "Home") == 1


def test_a_prompt_shows_which_result_answers_which_call(explore, refunded):
    page = explore(refunded)
    pick(page, "I was told")
    calls = [call.id for message in [*refunded.prompts.values()][-1].messages for call in message.tool_calls]
    assert [detail(page).count(id) for id in calls] == [2, 2]


def test_a_long_approval_is_shown_whole(explore):
    @tool(approval=True)
    async def post(text: str) -> str:
        return "Posted."

    text = "A line of a long letter, which goes on.\n" * 40 + "The end."
    page = explore(Agent(assistant(ScriptedModel(tool_call(post, text=text)), tools=[post])).run(QUERY))
    assert text in page.locator(".ask").inner_text()
    assert page.locator(".asks").evaluate("asks => asks.scrollHeight <= asks.clientHeight")


def payment(is_found):
    @state
    async def pay_the_supplier(run, event) -> Approve:
        raise Failure("unknown", "no reply")

    def look_up(run, failure):
        return Approve() if is_found else None

    recovery = recover(pay_the_supplier, verify=look_up, escalate=Final("failed", status="failed"))
    machine = Machine("m", pay_the_supplier.on(Approve).to(Final("done")), recovery, initial=pay_the_supplier)
    return Agent(machine).run()


def test_the_banner_is_not_red_once_a_verify_state_has_confirmed_the_work(explore):
    banner = explore(payment(is_found=True)).locator(".failures button")
    assert "pay_the_supplier.verify then confirmed that its work took effect" in banner.inner_text()
    assert banner.get_attribute("data-tone") == "plain"
    banner = explore(payment(is_found=False)).locator(".failures button")
    assert banner.get_attribute("data-tone") == "failed" and "confirmed" not in banner.inner_text()


def test_the_list_keeps_the_ending_of_a_states_name_and_no_text_is_under_11_px(explore):
    page = explore(payment(is_found=True))
    chip = page.locator(".what .chip", has_text=".verify")
    assert chip.evaluate("chip => chip.scrollWidth <= chip.clientWidth")
    sizes = "all => all.map(one => parseFloat(getComputedStyle(one).fontSize))"
    assert min(page.locator(".track text, kbd, .detail h3").evaluate_all(sizes)) >= 11
