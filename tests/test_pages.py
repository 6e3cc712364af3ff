"""The pages that show output and pictures show the real ones.

Together, a page's `text` blocks are all that its samples or commands print. Each diagram has a dark twin,
NAME-dark.svg. To make every picture again, which needs Chromium: `python -m tests.test_pages`.
"""

import contextlib
import html
import io
import re
import tempfile
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import gallery, tutorial
from tests.support.cli import stateward
from tests.test_docs import FIXTURES, ROOT, samples

IMAGES = ROOT / "docs" / "images"
CONSOLE_TEXT = FIXTURES / "tutorial-console.txt"
"""The words on the tutorial's screenshots. Pixels differ from one computer to the next, so the test compares these."""
THEMES = ("light", "dark")

DRAWN_FROM_SAMPLES = {
    "docs/examples/support.md": ("support.svg", "support", {"collapse": ["turn"]}),
    "docs/guides/refining.md": ("refine.svg", "machine", {}),
}
"""For each page: its picture, the variable that holds the machine, and the options to draw it with."""


def follow_samples(page, folder):
    """Run a page's Python. Returns what was printed, and each picture by its path and theme."""
    name, variable, options = DRAWN_FROM_SAMPLES[page]
    scope = {"__name__": Path(page).stem}
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(samples(ROOT / page), scope)
    return printed.getvalue(), {
        name: {theme: scope[variable].to_svg(theme=theme, **options) for theme in THEMES}
    }


def readme_pictures(folder):
    """The README shows one of the demo's runs."""
    assert stateward("demo", "outage", "--out", folder).code == 0
    draw = ("draw", "--run", "region-down", "--store", folder / "outage" / "runs.db", "-f", "svg")
    return {"outage.svg": {theme: stateward(*draw, "--theme", theme).out for theme in THEMES}}


def files(pictures):
    return {
        IMAGES / (name if theme == "light" else name.replace(".svg", "-dark.svg")): svg
        for name, themes in pictures.items()
        for theme, svg in themes.items()
    }


def without_times(text):
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d| +\+\d+\.\d\d s", "TIME", text)


def words_and_colours(svg):
    """What a diagram says. Its coordinates depend on the fonts, so they are left out, as is the run's duration."""
    text = " ".join(ElementTree.fromstring(svg).itertext())
    words = re.sub(r"(steps?) in (?:[\d.]+ (?:ms|s|min)\b ?)+", r"\1 ", text).split()
    return sorted(words), set(re.findall(r'(?:fill|stroke)="(#\w+)"', svg))


def console_words(text):
    timeless = re.sub(r"just now|(?:[\d.]+ (?:s|min|h|d) )+(?:ago|left)", "", text)
    return "".join(f"{word}\n" for word in sorted(set(timeless.split())))


def assert_shown(page, printed):
    shown = re.findall(r"^```text\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    assert without_times(printed) == without_times("".join(shown))


def assert_current(page, pictures):
    assert set(re.findall(r"images/(\S+\.svg)\)", page.read_text(encoding="utf-8"))) == set(pictures)
    for path, svg in files(pictures).items():
        stored = path.read_text(encoding="utf-8")
        assert words_and_colours(stored) == words_and_colours(svg), (
            f"{path.name}: run python -m tests.test_pages"
        )


@pytest.mark.parametrize("page", DRAWN_FROM_SAMPLES)
def test_a_page_shows_what_its_samples_print_and_draw(page, tmp_path):
    printed, pictures = follow_samples(page, tmp_path)
    assert_shown(ROOT / page, printed)
    assert_current(ROOT / page, pictures)


def test_the_readme_shows_a_run_of_the_demo(tmp_path):
    assert_current(ROOT / "README.md", readme_pictures(tmp_path))


def coloured_words(source):
    """The text of a diagram as SVG or as DOT, which takes no layout to make."""
    found = re.findall(r'(?:<text [^>]*?fill|<font [^>]*?color)="(#\w+)"[^>]*>(?:<b>)?([^<]*)', source)
    return sorted((colour, re.sub(r"(steps?) in .*", r"\1", html.unescape(text))) for colour, text in found)


@pytest.mark.parametrize(
    "name", [*gallery.OWN, *(pytest.param(name, marks=pytest.mark.slow) for name in gallery.FROM_THE_MANUAL)]
)
def test_the_gallerys_pictures_are_current(name):
    draw = gallery.PICTURES[name]()
    for path, dot in files({name: {theme: draw("dot", theme=theme).decode() for theme in THEMES}}).items():
        stored = coloured_words(path.read_text(encoding="utf-8"))
        assert stored and stored == coloured_words(dot), f"{path.name}: run python -m tests.test_pages"


def test_the_gallery_shows_each_of_its_pictures_and_every_shipped_machine():
    page = (ROOT / "docs" / "gallery.md").read_text(encoding="utf-8")
    shown = set(re.findall(r"images/(\S+\.svg)\)", page))
    assert shown == {name for name in gallery.PICTURES if name.startswith("gallery/")}
    shipped = (metadata.entry_points(group=f"stateward.{group}") for group in ("machines", "demos"))
    assert shown >= {f"gallery/{entry.name}.svg" for entries in shipped for entry in entries}


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refund-desk")
    return folder, *tutorial.follow(folder)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_tutorial_shows_what_its_commands_print_and_draw(followed):
    _, printed, pictures = followed
    assert_shown(tutorial.PAGE, printed)
    assert_current(tutorial.PAGE, pictures)


@pytest.mark.browser
@pytest.mark.timeout(400)
def test_the_tutorials_console_looks_as_shown_and_pays_the_refund(followed):
    _, text = tutorial.use_console(followed[0])
    assert console_words(text) == CONSOLE_TEXT.read_text(encoding="utf-8"), "run python -m tests.test_pages"


def make_pictures(folder):
    (desk := folder / "refund-desk").mkdir()
    pictures = tutorial.follow(desk)[1] | readme_pictures(folder)
    for page in DRAWN_FROM_SAMPLES:
        pictures |= follow_samples(page, folder)[1]
    for name, make in gallery.PICTURES.items():
        draw = make()
        pictures[name] = {theme: draw("svg", theme=theme).decode() for theme in THEMES}
    for path, svg in files(pictures).items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(svg, encoding="utf-8")
    screenshots, text = tutorial.use_console(desk)
    for name, png in screenshots.items():
        (IMAGES / name).write_bytes(png)
    CONSOLE_TEXT.write_text(console_words(text), encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make_pictures(Path(temporary))
