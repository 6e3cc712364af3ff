"""Every Python sample in the manual runs: a page's blocks in order, in a process and a folder of their own.

So do the samples of each released manual, which are kept in tests/fixtures/manual-NUMBER/ and never changed.
To keep today's: `python -m tests.test_docs NUMBER`.
"""

import functools
import re
import sys
from pathlib import Path

import pytest

from tests.support.processes import run_forked

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
QUICK_PAGES = ("README.md", "guides/machines.md", "guides/assistant.md")
"""Each page takes a process and about a second, so the rest are slow tests."""
FIXTURES = ROOT / "tests" / "fixtures"
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# Each block keeps its line numbers, so that a traceback points into the page.
RUNNER = """
import ast, inspect, sys, anyio
def loopback_only(event, args):
    if event == "socket.getaddrinfo" and args[0] not in ("127.0.0.1", b"127.0.0.1", "localhost", b"localhost", None):
        raise OSError(f"a sample may not use the network: {args[0]!r}")
sys.addaudithook(loopback_only)
code = compile(open("page.py", encoding="utf-8").read(), "page.py", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
result = eval(code, globals())
if inspect.iscoroutine(result):
    anyio.run(lambda: result)
"""


def samples(page):
    text, source = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        source += "\n" * (text.count("\n", 0, block.start(1)) - source.count("\n")) + block[1]
    return source


def blocks(page):
    return tuple(BLOCK.findall(page.read_text(encoding="utf-8")))


def pages_to_run():
    """Today's pages, and each released one whose samples are not exactly those of a page that runs already."""
    distinct = {}
    for page in [*PAGES, *sorted(FIXTURES.glob("manual-*/*.md"))]:
        if samples(page):
            distinct.setdefault(blocks(page), page)
    return list(distinct.values())


def name(page):
    return page.relative_to(ROOT if page in PAGES else FIXTURES).as_posix().removeprefix("docs/")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if name(page) in QUICK_PAGES else pytest.mark.slow)
        for page in pages_to_run()
    ],
    ids=name,
)
def test_the_samples_run(page, tmp_path):
    (tmp_path / "page.py").write_text(samples(page), encoding="utf-8")
    done = run_forked(RUNNER, tmp_path)
    assert done.returncode == 0, done.stderr


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


@functools.cache
def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    links = [link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link]
    assert [link for link in links if not leads_somewhere(page, link)] == []


if __name__ == "__main__":
    (new := FIXTURES / f"manual-{sys.argv[1]}").mkdir()
    for page in filter(samples, PAGES):
        text = "\n".join(f"```python\n{block}```\n" for block in blocks(page))
        (new / name(page).replace("/", "-")).write_text(text, encoding="utf-8")
