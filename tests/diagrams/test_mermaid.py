import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from stateward.diagrams import diff, heat_map, to_mermaid
from tests.diagrams.graphs import AWKWARD, OUTAGE, awkward, newsroom, pipeline, provisioner, walk
from tests.diagrams.readers import browser_page, mermaid_lines

FOLDER = os.environ.get("STATEWARD_MERMAID")
pytestmark = [
    pytest.mark.mermaid,
    pytest.mark.skipif(
        not (FOLDER and shutil.which("node")),
        reason="needs Node.js, and STATEWARD_MERMAID to name a folder with `npm install mermaid@11 jsdom`",
    ),
]


def parse(*sources):
    script = Path(__file__).with_name("parse_mermaid.mjs").read_text()
    command = ["node", "--input-type=module", "--eval", script]
    return subprocess.run(command, input=json.dumps(sources), cwd=FOLDER, capture_output=True, text=True)


def shown(text):
    """Mermaid holds an entity between placeholders until it draws."""
    return "\n".join(mermaid_lines(text.replace("ﬂ°°", "#").replace("¶ß", ";"))).replace("\xa0", " ")


def test_mermaid_itself_reads_every_row_with_its_text_as_written():
    graphs = [awkward(), newsroom(), provisioner()]
    done = parse(*map(to_mermaid, graphs))
    assert done.returncode == 0, done.stderr
    odd, grouped, plain = json.loads(done.stdout)

    assert len(odd["edges"]) == len(AWKWARD)
    for (tail, _, label), name in zip(odd["edges"], AWKWARD, strict=True):
        assert shown(odd["names"][tail]).startswith((name or " ") + "\ntools")
        assert shown(label).replace("\n", " ") == f"Go [{name}]".replace("\n", " ")
    assert ["s_paused", "s_writing", "Resume<br>exactly where it left off"] in grouped["edges"]
    assert len(plain["edges"]) == len(graphs[2]["rows"])


def test_mermaid_itself_takes_every_overlay_and_option():
    graph = provisioner()
    done = parse(
        to_mermaid(graph, trace=walk(graph, *OUTAGE), theme="dark"),
        to_mermaid(pipeline(40)),
        to_mermaid(pipeline(13), fold_recovery=True, legend=False),
        to_mermaid(newsroom(), collapse=["research", "review"]),
        diff(graph, newsroom()).render("mermaid").decode(),
        heat_map(graph, [walk(graph, *OUTAGE)]).render("mermaid").decode(),
    )
    assert done.returncode == 0, done.stderr
    assert all(found["edges"] for found in json.loads(done.stdout))


def test_the_parser_check_fails_on_a_broken_diagram():
    assert "Parse error" in parse('flowchart TB\n  a["say "hi"] --> end').stderr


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
