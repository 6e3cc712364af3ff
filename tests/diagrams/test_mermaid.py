import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from stateward.diagrams import diff, to_mermaid
from stateward.diagrams.heat import heat_map
from tests.diagrams.browser import browser_page
from tests.diagrams.graphs import AWKWARD, OUTAGE, awkward, newsroom, pipeline, provisioner, walk
from tests.diagrams.readers import mermaid_lines
from tests.support import spawners
from tests.support.routed import desk

FOLDER = os.environ.get("STATEWARD_MERMAID")

pytestmark = [
    pytest.mark.mermaid,
    pytest.mark.skipif(
        not (FOLDER and shutil.which("node")),
        reason="needs Node.js, and STATEWARD_MERMAID to name a folder with `npm install mermaid@11 jsdom`",
    ),
]


@pytest.fixture(scope="module")
def parsed():
    """What the parser finds in each of these. One process reads them all, since it takes seconds to start."""
    graph = provisioner()
    sources = {
        "awkward": to_mermaid(awkward()),
        "grouped": to_mermaid(newsroom()),
        "plain": to_mermaid(graph),
        "trace": to_mermaid(graph, trace=walk(graph, *OUTAGE), theme="dark"),
        "routed": desk().to_mermaid(),
        "spawn": spawners.desk(spawners.job()).to_mermaid(),
        "collapsed spawn": spawners.desk(spawners.job()).to_mermaid(collapse=["launch"]),
        "long": to_mermaid(pipeline(40)),
        "folded": to_mermaid(pipeline(6), fold_recovery=True, legend=False),
        "collapsed": to_mermaid(newsroom(), collapse=["research", "review"]),
        "diff": diff(graph, newsroom()).render("mermaid").decode(),
        "heat": heat_map(graph, [walk(graph, *OUTAGE)]).render("mermaid").decode(),
        "broken": 'flowchart TB\n  a["say "hi"] --> end',
    }
    script = Path(__file__).with_name("parse_mermaid.mjs").read_text()
    command = ["node", "--input-type=module", "--eval", script]
    found = subprocess.check_output(command, input=json.dumps(list(sources.values())), cwd=FOLDER, text=True)
    return dict(zip(sources, json.loads(found), strict=True))


def shown(text):
    """Mermaid holds an entity between placeholders until it draws."""
    return "\n".join(mermaid_lines(text.replace("ﬂ°°", "#").replace("¶ß", ";"))).replace("\xa0", " ")


def test_mermaid_itself_reads_every_row_with_its_text_as_written(parsed):
    odd, grouped, plain = (parsed[name] for name in ("awkward", "grouped", "plain"))

    assert len(odd["edges"]) == len(AWKWARD)
    for (tail, _, label), name in zip(odd["edges"], AWKWARD, strict=True):
        assert shown(odd["names"][tail]).startswith((name or " ") + "\ntools")
        assert shown(label).replace("\n", " ") == f"Go [{name}]".replace("\n", " ")
    assert ["s_paused", "s_writing", "Resume<br>exactly where it left off"] in grouped["edges"]
    assert len(plain["edges"]) == len(provisioner()["rows"])


def test_mermaid_itself_takes_every_overlay_and_option_and_refuses_a_broken_diagram(parsed):
    refused = {name: found.get("error") for name, found in parsed.items() if not found.get("edges")}
    assert refused.keys() == {"broken"}, refused
    assert "Parse error" in refused["broken"]


@pytest.mark.browser
def test_mermaid_in_a_browser_shows_any_name_as_written():
    names = """async (source) => {
        document.body.innerHTML = (await mermaid.render("drawn", source)).svg;
        return [...document.querySelectorAll(".node b")].map((name) => name.textContent);
    }"""
    with browser_page() as page:
        page.add_script_tag(path=Path(FOLDER, "node_modules/mermaid/dist/mermaid.min.js"))
        drawn = page.evaluate(names, to_mermaid(awkward()))
    written = {line or " " for name in AWKWARD for line in name.split("\n")}
    assert {name.replace("\u2060", "").replace("\xa0", " ") for name in drawn} == written
