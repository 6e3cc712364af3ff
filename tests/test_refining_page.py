"""docs/guides/refining.md shows what its samples print and draw.

To draw it again: `python -m tests.test_refining_page`.
"""

import re

from tests.test_docs import ROOT, samples
from tests.test_support_page import words

PAGE, PICTURE = ROOT / "docs/guides/refining.md", ROOT / "docs" / "images" / "refine.svg"


def run_page(folder):
    names = {"__name__": "refining"}
    exec(samples(PAGE), names)
    (folder / PICTURE.name).write_text(names["machine"].to_svg(), encoding="utf-8")


def test_the_page_shows_its_real_output_and_picture(tmp_path, capsys):
    run_page(tmp_path)
    shown = re.findall(r"^```text\n(.*?)^```$", PAGE.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    assert capsys.readouterr().out == "".join(shown)
    assert words(tmp_path / PICTURE.name) == words(PICTURE)


if __name__ == "__main__":
    run_page(PICTURE.parent)
