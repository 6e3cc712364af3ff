"""Lets the pages stay plain Markdown, which reads the same on a code host.

The site's menu is made from the links in index.md, so Sphinx warns of a page that the index leaves out.
A picture with a sibling named NAME-dark is shown in the reader's theme.
"""

import re
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx

_LISTED_PAGE = re.compile(r"^- \[[^]]+\]\(([^)#]+)\.(?:md|rst)\)", re.MULTILINE)


def add_menu(app: Sphinx, page: str, source: list[str]) -> None:
    if page != app.config.root_doc:
        return
    for section in source[0].split("\n## ")[1:]:
        caption, pages = section.partition("\n")[0], "\n".join(_LISTED_PAGE.findall(section))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def add_dark_pictures(app: Sphinx, tree: nodes.document) -> None:
    for image in list(tree.findall(nodes.image)):
        path = Path(image["uri"])
        dark = path.with_stem(f"{path.stem}-dark").as_posix()
        if Path(app.env.relfn2path(dark)[1]).exists():
            twin = nodes.image(uri=dark, alt=image["alt"], classes=["only-dark"])
            image["classes"].append("only-light")
            image.parent.insert(image.parent.index(image) + 1, twin)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", add_menu)
    app.connect("doctree-read", add_dark_pictures, priority=400)  # before Sphinx collects the images
    return {"parallel_read_safe": True}
