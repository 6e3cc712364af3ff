"""docs/examples/support.md shows what its samples print and draw.

To draw it again: `python -m tests.test_support_page`.
"""

import contextlib
import re
from xml.etree import ElementTree

from tests.test_docs import ROOT, samples

PAGE, PICTURE = ROOT / "docs/examples/support.md", ROOT / "docs" / "images" / "support.svg"


def run_page(folder):
    with contextlib.chdir(folder):
        exec(samples(PAGE), {"__name__": "support"})


def words(path):
    return sorted(" ".join(ElementTree.parse(path).getroot().itertext()).split())


def test_the_page_shows_its_real_output_and_picture(tmp_path, capsys):
    run_page(tmp_path)
    shown = re.findall(r"^```text\n(.*?)^```$", PAGE.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    assert capsys.readouterr().out == "".join(shown)
    assert words(tmp_path / PICTURE.name) == words(PICTURE)


if __name__ == "__main__":
    run_page(PICTURE.parent)
