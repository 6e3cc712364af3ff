"""The report, from plain data. Real evaluations are in tests/engine/testing/test_evaluation_report.py."""

import time

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from stateward.diagrams.differences import Difference, headline
from stateward.diagrams.report.comment import write_comment
from stateward.diagrams.report.data import Parting, Report
from stateward.diagrams.report.edits import edits
from stateward.diagrams.report.page import write_html, write_page
from tests.diagrams.browser import browser_page
from tests.diagrams.graphs import AWKWARD, OUTAGE, RETRY, newsroom, provisioner, walk
from tests.diagrams.readers import states, texts

HOSTILE = [
    *AWKWARD,
    "@octocat #12 :tada:",
    "```\n# title",
    "</details><img src=x>",
    "\udc00\x00",
    "www.example.com",
]


def parting(
    run, old, new, *, state="provision", machine="provisioner", name="m", part="system prompt", traces=None
):
    difference = Difference("prompt", name, part, old, new, ((run, 3), (run, 3)))
    return Parting(
        run,
        (said := headline(difference)),
        said.rstrip("0123456789 "),
        machine,
        state,
        (old, new),
        difference.records,
        lambda: traces,
    )


def report(partings, problems=(), graph=None):
    counts = [("the same", 700, "done"), ("differ", len(partings), "second")]
    return Report(
        graph or provisioner(), "Some differ", "Recorded.", counts, [], partings, [("Not played", problems)]
    )


def page(report):
    return BeautifulSoup(write_html(report), "html.parser")


def comment(report):
    markdown = MarkdownIt("commonmark", {"html": True}).enable("table")
    return BeautifulSoup(markdown.render(write_comment(report)), "html.parser")


def changes(old, new):
    return [(e.path, *(tuple(p) for p in e.pieces if p.old != p.new)) for e in edits(old, new)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Be brief. Say hi.", "Be kind. Say hi.", [("", ("brief", "kind"))]),
        ({"a": {"b": 1}, "c": 2}, {"a": {"b": "1"}, "c": 2}, [("a.b", ("1", '"1"'))]),
        ({"a": 1}, {"a": True}, [("a", ("1", "true"))]),
        (
            [{"name": "a"}, {"name": "b", "doc": "x"}],
            [{"name": "b", "doc": "y"}],
            [("a", ('{"name": "a"}', "")), ("b.doc", ("x", "y"))],
        ),
        ([{"name": "a"}, {"name": "b"}], [{"name": "b"}, {"name": "a"}], [("order", ("a, b", "b, a"))]),
        ("a b", "a  b", [("", ("", " "))]),
    ],
)
def test_an_edit_names_the_field_and_the_words(old, new, expected):
    assert changes(old, new) == expected


@pytest.mark.parametrize("filler", ["word " * 40_000, "x" * 200_000])
def test_a_small_change_deep_in_a_long_text_is_what_is_shown(filler):
    shown = page(report([parting("r", f"{filler}cat{filler}", f"{filler}dog{filler}")])).select_one(
        ".sw-edit"
    )
    assert "cat" in shown.select_one("del").text and "dog" in shown.select_one("ins").text
    assert len(shown.text) < 2_000


def test_long_texts_with_nothing_in_common_take_no_quadratic_time():
    start = time.process_time()
    assert changes(" ".join(map(str, range(50_000))), " ".join(map(str, range(50_000, 0, -1))))
    assert time.process_time() - start < 2


def test_like_differences_are_one_group_and_the_diagram_counts_them():
    partings = [parting(f"a{n}", f"Be brief, {n}.", f"Be kind, {n}.") for n in range(290)]
    partings += [parting(f"b{n}", "x", f"y{n}", state="other_region", part=f"message {n}") for n in range(10)]
    shown = page(report(partings))
    assert [list(s.stripped_strings) for s in shown.select(".sw-group > summary")] == [
        ["290 runs", "The prompt to m differs in its system prompt", "provision"],
        ["10 runs", "The prompt to m differs in message", "other_region"],
    ]
    assert (
        "The same change in all 290 runs." in shown.text
        and "The details differ from run to run." in shown.text
    )
    assert {p.run for p in partings} <= {code.text for code in shown.select("code")}
    svg = write_html(report(partings)).partition("<svg")[2].partition("</svg>")[0]
    boxes = states(f"<svg{svg}</svg>")
    assert "290 runs part here" in texts(boxes["provision"]) and "10 runs part here" in texts(
        boxes["other_region"]
    )


@pytest.mark.slow
def test_a_childs_state_is_marked_and_one_that_the_table_lacks_is_counted():
    partings = [
        parting("a", "x", "y", machine="fact_check", state="look_up"),
        parting("b", "x", "y", state="gone"),
    ]
    shown = page(report(partings, graph=newsroom()))
    [box] = [group for group in shown.select("g.state") if "look_up" in group.text]
    assert "1 run parts here" in box.text
    assert "Not drawn: 1 run" in shown.text


def test_a_pair_opens_at_its_first_difference_with_both_paths():
    traces = walk(provisioner(), *RETRY, "Provisioned", run="r"), walk(provisioner(), *OUTAGE, run="r")
    shown = page(report([parting("r", "x", "y", traces=traces)]))
    assert [line.span.contents[0] for line in shown.select(".sw-here")] == [
        "provision → done",
        "provision → provision.retry",
    ]
    assert "stored: step 3" in shown.select(".sw-pair svg")[0].text


@pytest.mark.slow
def test_the_caps_are_stated_and_the_comment_stays_under_githubs_limit():
    long = {f"{'k' * 300}{n}": "line\n".join(str(n) * 900 for n in range(20)) for n in range(12)}
    other = {key: text.replace("1", "z").upper() for key, text in long.items()}
    partings = [parting(f"{n}" + "`" * 900, long, other, name=f"{n}" + "`" * 900) for n in range(40)]
    big = report(partings, [("r" * 900, "why " * n + "`" * 900) for n in range(40)])
    assert "Not shown: 10 runs with 10 rarer differences." in page(big).text
    assert "Not shown: 10 runs with rarer reasons." in page(big).text
    assert "30 rarer differences" in comment(big).text
    assert len(write_comment(big)) < 65_536


@pytest.mark.slow
def test_users_text_stays_text():
    def made(text):
        traces = [walk(provisioner(), "Provisioned", run=text) for _ in "ab"]
        traces[1][1]["data"] = {"content": text}
        return parting(text, {text: "a"}, {text: f"a\n{text}"}, name=text, state=text, traces=traces)

    for start in range(0, len(HOSTILE), 10):
        some = HOSTILE[start : start + 10]
        hostile = report(list(map(made, some)), [(text, text) for text in some])
        write_page(hostile).encode()
        shown = page(hostile)
        assert not shown.select("script, img, a") and "bold" not in [b.text for b in shown.select("b")]
        rendered = comment(hostile)
        assert len(rendered.select("details")) == min(len(some), 5) + 1
        assert all(len(row.select("td, th")) == 3 for row in rendered.select("tr"))
        for code in rendered.select("code"):
            code.decompose()
        assert not rendered.select("script, img, a, h1, em, b, li")
        assert not set(rendered.text) & set("@#$<`|")
    assert (
        "<script>alert(1)</script>"
        in page(report([made("<script>alert(1)</script>")])).select_one("ins").text
    )


def test_a_change_of_spaces_alone_shows_in_the_comment():
    assert (
        comment(report([parting("r", "a b", "a b\n")])).select_one(".language-diff").text
        == '- "a b"\n+ "a b\\n"\n'
    )


@pytest.mark.browser
def test_the_page_fits_a_phone_follows_the_theme_and_loads_nothing(tmp_path):
    file = tmp_path / "report.html"
    file.write_text(write_page(report([parting("r" * 300, "x" * 900, "y" * 900)])), encoding="utf-8")
    with browser_page() as tab:
        requests, papers = [], set()
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(file.as_uri())
        for width, scheme in ((1280, "light"), (360, "dark")):
            tab.set_viewport_size({"width": width, "height": 800})
            tab.emulate_media(color_scheme=scheme)
            assert tab.evaluate("document.documentElement.scrollWidth") == width
            papers.add(tab.evaluate("getComputedStyle(document.querySelector('svg rect')).fill"))
        assert len(papers) == 2 and requests == [file.as_uri()]
